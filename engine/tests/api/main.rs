//! The library as its users see it.

mod backup;
mod concurrency;
mod damage;
mod entity_model;
mod fixtures;
mod ids;
mod lifecycle;
mod typed;
mod upkeep;
mod writes;
