//! Gets the account of an e-mail address, and creates it on the first visit.

use kindred_db::{Db, Key, Model, Result, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Account {
    referrer: String,
    created: Timestamp,
}

impl Model for Account {
    const KIND: &str = "Account";
}

fn sign_in(db: &Db, email: &str, referrer: &str) -> Result<Account> {
    // Escaping makes any text a legal name, under either set of rules.
    let key = Key::name(Account::KIND, &Key::escape_name(email))?;
    // Of two first visits at once, one creates the account and the other gets it.
    db.load_or_insert_with(&key, || Account {
        referrer: referrer.into(),
        created: Timestamp::now(),
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(folder.path())?;
    for referrer in ["newsletter", "search"] {
        let account = sign_in(&db, "4711@example.com", referrer)?;
        println!(
            "A visit from {referrer} finds the account that was created from {}.",
            account.referrer
        );
    }
    Ok(db.close()?)
}
