//! Verification and repair of stores on a simulated disk.

mod fixtures;
mod healing;
mod interruption;
mod logs;
mod salvage;
