//! Bytes on their way in and out of the process, whatever their format.

pub mod draft;
pub mod events;
pub mod input;
pub mod output;
pub mod pipeline;
#[cfg(any(feature = "cloud", feature = "replicate", feature = "serve"))]
pub mod signals;
