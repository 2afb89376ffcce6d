//! The real binary, as scripts and people use it.

mod commands;
mod offline;
mod queries;
mod refusals;
mod shell;
mod system_faults;
mod transfer;
