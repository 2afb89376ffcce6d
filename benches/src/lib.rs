//! The data and the engines of the benchmarks. `docs/benchmarks.md` has the method.

pub mod data;
pub mod digest;
pub mod engines;
pub mod figures;
pub mod memory;
pub mod timing;
