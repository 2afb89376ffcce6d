//! `Lookup`.

use kindred_db::{Key, Properties};
use prost::Message;

use super::paths::Mask;
use super::reads::Read;
use super::results::{RESPONSE_BYTES, entity_result};
use super::version::Version;
use super::{Datastore, Ticket};
use kindred_wire::Result;
use kindred_wire::Scope;
use kindred_wire::limits::MAX_LOOKUP_KEYS;
use kindred_wire::require;
use kindred_wire::{EntityResult, LookupRequest, LookupResponse};

impl Datastore {
    pub(super) fn lookup(
        &self,
        scope: Scope<'_>,
        request: &LookupRequest,
        ticket: &mut Ticket,
    ) -> Result<LookupResponse> {
        require!(
            request.keys.len() <= MAX_LOOKUP_KEYS,
            "a lookup can have at most {MAX_LOOKUP_KEYS} keys; split it up"
        );
        let keys: Vec<Key> =
            request.keys.iter().map(|key| scope.key(key)).collect::<Result<_>>()?;
        let mask = Mask::parse(request.property_mask.as_ref())?;
        let (response, transaction) =
            self.read(scope, request.read_options.as_ref(), &keys, ticket, |reader| {
                let mut response = LookupResponse {
                    read_time: Some(reader.moment.time.into()),
                    ..Default::default()
                };
                let absence = Version::of_absence(reader.moment.snapshot.last_commit());
                // Every key comes back, if only as deferred.
                let mut size_bytes = request.encoded_len();
                for (position, key) in keys.iter().enumerate() {
                    let entity = reader.moment.snapshot.get(key)?;
                    let result = match &entity {
                        Some(entity) => entity_result(scope, entity, mask.as_ref())?,
                        None => EntityResult {
                            entity: Some(scope.wire_entity(Some(key), &Properties::new())),
                            version: absence.number(),
                            ..Default::default()
                        },
                    };
                    size_bytes += result.encoded_len();
                    if size_bytes > RESPONSE_BYTES && position > 0 {
                        response.deferred =
                            keys[position..].iter().map(|key| scope.wire_key(key)).collect();
                        break;
                    }
                    if entity.is_some() { &mut response.found } else { &mut response.missing }
                        .push(result);
                    reader.note(|| Read::Entity {
                        key: key.clone(),
                        written_by: entity.map(|entity| entity.version),
                    });
                }
                Ok(response)
            })?;
        Ok(LookupResponse { transaction, ..response })
    }
}
