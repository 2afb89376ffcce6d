//! Makes the entities of a kind expire.

use anyhow::{Result, bail};
use kindred_db::internals::delete_expired;
use kindred_db::{Db, Index, Query, Timestamp, Value};
use kindred_format::entity::{EncodedProperties, quantity};
use kindred_format::index::{Collator, fault_of};
use serde_json::json;

use super::sample::note_on_absent_kind;
use super::{open_existing, open_read_only};
use crate::args::Expire;
use crate::streams::output::{Output, counted, message, quoted_start};

#[derive(Default)]
struct Census {
    expired: u64,
    later: u64,
    never: u64,
    /// How many of the last have some other value there.
    misfits: u64,
}

pub fn run(args: &Expire, output: &mut Output) -> Result<()> {
    let index = Index::expiry(&args.kind, &args.property);
    if let Some(fault) = fault_of(&index) {
        bail!("there can be no such expiry: {fault}");
    } else if args.off {
        let db = open_existing(&args.target)?;
        if !db.drop_index(&index)? {
            bail!("nothing expires by that property; `kindred index list` shows what does");
        }
        return Ok(db.wait_for_indexes().and(db.close())?);
    }
    let db = if args.dry_run {
        open_read_only(&args.target.store)
    } else {
        open_existing(&args.target)
    }?;
    let Census { expired, later, never, misfits } = census(&db, args)?;
    if expired + later + never == 0 {
        message(note_on_absent_kind(&args.kind));
    } else if misfits > 0 {
        let (count, name) =
            (counted(misfits, "entity has", "entities have"), quoted_start(&args.property));
        message(format_args!("{count} a value of {name} that is no time, and will not expire."));
    }
    if !args.dry_run {
        db.create_index(index).and_then(|()| delete_expired(&db)).and(db.close())?;
    }
    output.value(&json!({"expired": expired, "expiring_later": later, "never_expiring": never}))
}

fn census(db: &Db, args: &Expire) -> Result<Census> {
    let (mut census, now) = (Census::default(), 1000 * i128::from(Timestamp::now().unix_micros()));
    for namespace in db.namespaces()? {
        for entity in db.query(Query::kind(&args.kind).namespace(&namespace))? {
            let (mut times, mut has_value) = (Vec::new(), false);
            Collator::default().visit_values(entity?.body(), &args.property, &mut |property| {
                times.extend(quantity::nanos_of(&property));
                has_value |= property.value != Value::Null;
            });
            census.misfits += u64::from(has_value && times.is_empty());
            *match times.into_iter().min() {
                Some(time) if time <= now => &mut census.expired,
                Some(_) => &mut census.later,
                None => &mut census.never,
            } += 1;
        }
    }
    Ok(census)
}
