//! The library as its users see it.

mod backup;
mod compression;
mod concurrency;
mod damage;
mod entity_model;
mod fixtures;
mod gql;
mod ids;
mod indexes;
mod lifecycle;
mod queries;
mod queues;
mod surface;
mod typed;
mod upkeep;
mod writes;
