//! The real binary, as scripts and people use it.

mod commands;
mod managed;
mod offline;
mod queries;
mod refusals;
mod shell;
mod system_faults;
mod tables;
mod transfer;
