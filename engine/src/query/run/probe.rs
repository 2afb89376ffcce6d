//! Looks in an index for the [mixtures](crate::query::mixture) that its ranges would keep a query from seeing.
//!
//! An index notes which of its properties have ever had such text, and only those are probed.

use kindred_format::entity::EncodedProperties;
use kindred_format::entity::quantity::{self, Quantity};
use kindred_format::index::{StoredIndex, code};

use super::Context;
use crate::Result;
use crate::query::evaluate::Evaluator;
use crate::query::plan::Access;
use crate::record::{Direction, KeyRange, joined};
use crate::tree::entity_of;

impl Context {
    /// Shows `evaluator` an entity of each form that a watched property has where the plan reads.
    pub(super) fn probe(&self, evaluator: &mut Evaluator) -> Result<()> {
        for access in &self.plan.accesses {
            let Some(number) = access.index else { continue };
            let index = &self.source.moment.view.indexes.catalog.indexes[number];
            for (place, name) in
                index.definition.properties().iter().enumerate().take(access.fixed + 1)
            {
                let forms = self
                    .query
                    .slots
                    .find(name)
                    .map(|slot| evaluator.forms[slot.0])
                    .unwrap_or_default();
                if forms.has_spelled_operand()
                    || forms.is_watched() && index.spelled >> place & 1 == 1
                {
                    self.probe_place(evaluator, (index, access), place)?;
                }
            }
        }
        Ok(())
    }

    fn probe_place(
        &self,
        evaluator: &mut Evaluator,
        (index, access): (&StoredIndex, &Access),
        place: usize,
    ) -> Result<()> {
        let tags = [Quantity::Decimal("0".into()), Quantity::Time(0)].map(|quantity| {
            let mut code = Vec::new();
            self.query.collator.put_quantity(&mut code, &quantity);
            [code[0], 0]..[code[0] + 1, 0]
        });
        let mut prefixes = Vec::from_iter(access.spans.iter().map(|span| {
            let after_code =
                |end, _| end + code::indexed_len(&span.prefix[end..]).map_or(0, |(len, _)| len);
            &span.prefix[..(0..place).fold(access.start_bytes, after_code)]
        }));
        prefixes.dedup();
        let is_telling = |code: &[u8]| {
            let text = code::text_of(code::len(code).map_or(code, |len| &code[..len]));
            let text = text.as_deref().map(str::from_utf8);
            text.is_none_or(|it| {
                it.is_ok_and(|it| {
                    quantity::spells_number(it) || quantity::spelled_time(it).is_some()
                })
            })
        };
        let texts = (index.spelled >> place & 1 == 1).then_some(code::SPELLED);
        for prefix in prefixes {
            for codes in tags.iter().chain(&texts) {
                let range = KeyRange {
                    start: joined(prefix, &codes.start),
                    end: joined(prefix, &codes.end),
                };
                let mut merge = self.source.merge(range, Direction::Forward, None);
                while merge.advance_to_live()? {
                    if merge.key().get(prefix.len()..).is_some_and(is_telling)
                        && let Some(key) = entity_of(index, merge.key())
                        && let Some((_, entity)) = self.source.get(&key)?
                        && !self.source.moment.has_expired(&key, entity.body())
                    {
                        evaluator.read(&self.query, &key, entity.body())?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
