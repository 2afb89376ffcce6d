//! Every codec round-trips, refuses what it should, and notices damage.

mod entities;
mod files;
mod ids;
mod keys;
mod segments;
mod specification;
mod strategies;
