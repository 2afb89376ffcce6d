//! The data, the engines and the workloads of the benchmarks. `docs/benchmarks.md` has the method.

pub mod data;
pub mod engines;
pub mod figures;
pub mod memory;
pub mod workloads;
