//! The real binary, as scripts and people use it.

mod advice;
#[cfg(all(feature = "cloud", feature = "serve"))]
mod cloud;
mod commands;
mod golden;
mod history;
mod managed;
mod migration;
mod offline;
#[cfg(unix)]
mod permissions;
mod queries;
mod readings;
mod refusals;
#[cfg(feature = "replicate")]
mod replica;
mod round_trips;
#[cfg(feature = "serve")]
mod serve;
mod sharing;
mod shell;
#[cfg(target_os = "linux")]
mod system_faults;
mod tables;
mod transfer;
