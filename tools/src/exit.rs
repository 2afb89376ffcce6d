//! Turns an outcome into a message and an exit status. Scripts depend on the statuses.

use std::io;
use std::process::ExitCode;

use kindred_db::{Error, KeyError, Remedy};

use crate::streams::output::message;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const DAMAGE_FOUND: u8 = 3;
const REPAIRED_WITH_LOSS: u8 = 4;
const STORE_IN_USE: u8 = 5;

/// Arguments that parse one by one, and do not go together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

/// A command has done its work, and what it found is not all well.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    DamageFound(String),
    #[error("{0}")]
    RepairedWithLoss(String),
}

/// Marks a failure to print that also leaves work undone. A closed pipe is then no success.
#[derive(Debug, thiserror::Error)]
#[error("this line is committed, and no later one is")]
pub struct Unfinished;

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if is_closed_pipe(&error) {
        return ExitCode::from(if error.is::<Unfinished>() { FAILED } else { 0 });
    }
    if let Some(trouble) = error.downcast_ref::<Trouble>() {
        message(trouble);
        return ExitCode::from(if let Trouble::DamageFound(_) = trouble {
            DAMAGE_FOUND
        } else {
            REPAIRED_WITH_LOSS
        });
    }
    match error.downcast_ref() {
        // It has lines to copy into a file.
        Some(Error::MissingIndex { .. }) => format!("error: {error:#}").lines().for_each(message),
        _ => message(format_args!("error: {error:#}")),
    }
    #[cfg(feature = "replicate")]
    let error = match error.downcast() {
        Ok(kindred_replica::Error::Damaged { .. }) => return ExitCode::from(DAMAGE_FOUND),
        Ok(kindred_replica::Error::Store(error)) => error.into(),
        Ok(_) => return ExitCode::from(FAILED),
        Err(other) => other,
    };
    let engine_error = match error.downcast_ref() {
        Some(kindred_offline::Error::NothingLeft(_) | kindred_offline::Error::TwoStores(_)) => {
            return ExitCode::from(DAMAGE_FOUND);
        }
        Some(kindred_offline::Error::Store(error)) => Some(error),
        _ => error.downcast_ref::<Error>(),
    };
    ExitCode::from(match engine_error {
        Some(Error::Locked { .. } | Error::OwnerUnavailable { .. }) => STORE_IN_USE,
        Some(error) if error.remedy() == Remedy::Repair => DAMAGE_FOUND,
        None if error.is::<WrongUsage>() => WRONG_USAGE,
        _ => FAILED,
    })
}

/// A key on the command line that is not written as a key is wrong usage. An illegal one is refused.
pub fn bad_key_argument(text: &str, error: KeyError) -> anyhow::Error {
    let explanation =
        format!("{} is not a key: {error}", crate::streams::output::quoted_start(text));
    if matches!(error, KeyError::Syntax { .. }) {
        WrongUsage(explanation).into()
    } else {
        anyhow::anyhow!(explanation)
    }
}
