//! The eight methods, called with JSON and no network.

mod commits;
mod fidelity;
mod fixtures;
mod locks;
mod queries;
mod refusals;
mod transactions;
