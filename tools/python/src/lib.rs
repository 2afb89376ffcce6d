//! The native half of the Python package `kindred`. The other half, in `python/`, has the names and the docs that users see.

mod arrow;
mod calls;
mod feed;
mod from_python;
mod handle;
mod key;
mod link;
mod origin;
mod query;
mod results;
mod rows;
mod shapes;
mod times;
mod to_python;
mod upkeep;
mod values;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        feed::Feed,
        handle::{Batch, Handle},
        key::PyKey,
        origin::Origin,
        query::PyQuery,
        results::Results,
        upkeep::{Upkeep, verify},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
