//! The library as its users see it.

mod backup;
mod batches;
mod changes;
mod compression;
mod concurrency;
mod constraints;
mod damage;
mod deletes;
mod entity_model;
mod evolution;
mod fixtures;
mod folders;
mod gql;
mod ids;
mod indexes;
mod lifecycle;
mod namespaces;
mod quantities;
mod queries;
mod queues;
mod space;
mod surface;
mod typed;
mod upkeep;
mod versions;
mod writes;
