//! An entity as a lookup or a query gives it.

use kindred_db::Entity;
use kindred_wire::{Code, EntityResult, Fault, Result, Scope};

use super::paths::Mask;
use super::version::Version;

/// A batch or a lookup ends before this. With one more entity it still fits a client's 4 MiB.
pub(super) const RESPONSE_BYTES: usize = 3 << 20;

/// A whole entity, or what `mask` leaves of it, with its version.
pub(super) fn entity_result(
    scope: Scope<'_>,
    entity: &Entity,
    mask: Option<&Mask>,
) -> Result<EntityResult> {
    // Only bytes that break the format nest deeply enough to exhaust the stack.
    entity.check().map_err(|cause| {
        Fault::new(
            Code::DataLoss,
            format_args!("{}: {cause}; run `kindred verify` on the store", entity.key),
        )
    })?;
    let (masked, version) =
        (mask.map(|mask| mask.keep(entity)), Version::of_entity(entity.version));
    Ok(EntityResult {
        entity: Some(
            scope.wire_entity(Some(&entity.key), masked.as_ref().unwrap_or(&entity.properties)),
        ),
        cursor: Vec::new(),
        version: version.number(),
        update_time: version.update_time(),
    })
}
