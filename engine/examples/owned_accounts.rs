//! A customer owns accounts. They are in the customer's group, so one transaction covers them all.

use kindred_db::{Db, Key, KeyFields, Model};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Customer {
    city: String,
}

impl Model for Customer {
    const KIND: &str = "Customer";
}

#[derive(Default, Serialize, Deserialize)]
struct Account {
    #[serde(skip)]
    key: Option<Key>,
    #[serde(skip)]
    owner: Option<Key>,
    cents: i64,
}

impl Model for Account {
    const KIND: &str = "Account";

    fn key_fields(&mut self) -> KeyFields<'_> {
        KeyFields::new().key(&mut self.key).parent(&mut self.owner)
    }
}

#[derive(Debug, thiserror::Error)]
enum BankError {
    #[error("there is no account {0}")]
    NoAccount(Key),
    #[error("{0} is short of {1} cents")]
    Overdrawn(Key, i64),
    #[error(transparent)]
    Store(#[from] kindred_db::Error),
}

fn transfer(db: &Db, from: &Key, to: &Key, cents: i64) -> Result<(), BankError> {
    db.transact(|tx| {
        for (key, change) in [(to, cents), (from, -cents)] {
            let mut account: Account =
                tx.load(key)?.ok_or_else(|| BankError::NoAccount(key.clone()))?;
            account.cents += change;
            if account.cents < 0 {
                // The other account's change is rolled back with this.
                return Err(BankError::Overdrawn(key.clone(), -account.cents));
            }
            tx.persist(&mut account)?;
        }
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(folder.path())?;
    let alice = db.save(&Key::name("Customer", "alice")?, &Customer { city: "Oslo".into() })?;
    let open_account =
        |cents| db.persist(&mut Account { key: None, owner: Some(alice.clone()), cents });
    let (checking, savings) = (open_account(10_000)?, open_account(0)?);

    for cents in [7500, 7500] {
        match transfer(&db, &checking, &savings, cents) {
            Ok(()) => println!("Moved {cents} cents."),
            Err(refusal @ BankError::Overdrawn(..)) => println!("Refused: {refusal}."),
            Err(other) => return Err(other.into()),
        }
    }
    for found in db.scan_tree(&alice)?.models::<Account>() {
        let (key, account) = found?;
        println!("{key} holds {} cents.", account.cents);
    }
    println!("Closing the customer deletes {} entities.", db.delete_tree(&alice)?);
    Ok(db.close()?)
}
