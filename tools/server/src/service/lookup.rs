//! `Lookup`.

use kindred_db::{Key, Properties};
use prost::Message;

use super::Datastore;
use super::limits::RESPONSE_BYTES;
use super::paths::Mask;
use super::reads::Read;
use super::scope::Scope;
use super::version::Version;
use crate::Result;
use crate::fault::require;
use crate::wire::{EntityResult, LookupRequest, LookupResponse};

const MAX_KEYS: usize = 1000;

impl Datastore {
    pub(super) fn lookup(
        &self,
        scope: Scope<'_>,
        request: &LookupRequest,
    ) -> Result<LookupResponse> {
        require!(
            request.keys.len() <= MAX_KEYS,
            "a lookup can have at most {MAX_KEYS} keys; split it up"
        );
        let keys: Vec<Key> =
            request.keys.iter().map(|key| scope.key(key)).collect::<Result<_>>()?;
        let mask = Mask::parse(request.property_mask.as_ref())?;
        let (response, transaction) = self.read(scope, &request.read_options, |reader| {
            let mut response =
                LookupResponse { read_time: Some(reader.moment.time.into()), ..Default::default() };
            let absence = Version::of_absence(reader.moment.snapshot.last_commit());
            // Every key comes back, if only as deferred.
            let mut size_bytes = request.encoded_len();
            for (position, key) in keys.iter().enumerate() {
                let entity = reader.moment.snapshot.get(key)?;
                let result = match &entity {
                    Some(entity) => scope.wire_result(entity, mask.as_ref())?,
                    None => EntityResult {
                        entity: scope.wire_entity(Some(key), &Properties::new()),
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
