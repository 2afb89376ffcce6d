//! Verification and repair of stores on a simulated disk.

mod fixtures;
mod healing;
mod indexes;
mod interruption;
mod logs;
mod running;
mod salvage;
