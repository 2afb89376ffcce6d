//! Why a call failed, as one of Google's status codes and a message.

use std::fmt::Display;

use kindred_db::{Error, KeyError, RangeError, Remedy};

use crate::Code;

/// gRPC sends the message in a header, at up to three times this, and clients take 8 KiB of those.
const MAX_MESSAGE_BYTES: usize = 2000;

/// The outcome of a call.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// A call's failure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code:?}: {message}")]
pub struct Fault {
    /// What a program goes by.
    pub code: Code,
    /// The cause, the place and the way out.
    pub message: String,
}

impl Fault {
    pub fn new(code: Code, message: impl Display) -> Self {
        let message = message.to_string();
        if message.len() <= MAX_MESSAGE_BYTES {
            return Self { code, message };
        }
        // A long message quotes a long name, and has its cause at one of the ends.
        let start = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES / 2)];
        let end = &message[message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 3)..];
        Self { code, message: format!("{start}…{end}") }
    }

    /// Says where in the request the fault lies.
    pub fn within(self, place: impl Display) -> Self {
        Self::new(self.code, format_args!("{place}: {}", self.message))
    }

    pub fn http_status(&self) -> u16 {
        match self.code {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
            Code::Unauthenticated => 401,
            Code::PermissionDenied => 403,
            Code::NotFound => 404,
            Code::AlreadyExists | Code::Aborted => 409,
            Code::ResourceExhausted => 429,
            Code::Unimplemented => 501,
            Code::Unavailable => 503,
            Code::DeadlineExceeded => 504,
            _ => 500,
        }
    }
}

pub fn invalid(message: impl Display) -> Fault {
    Fault::new(Code::InvalidArgument, message)
}

/// Returns `INVALID_ARGUMENT` with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid(format_args!($($message)+)));
        }
    };
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match (&error, error.remedy()) {
            (Error::OutcomeUnknown { .. }, _) => Code::Unknown,
            (Error::Closed | Error::OwnerUnavailable { .. }, _) => Code::Unavailable,
            (Error::SortTooLarge { .. }, _) => Code::FailedPrecondition,
            (Error::Duplicate { .. }, _) => Code::AlreadyExists,
            (Error::IdsExhausted, _) | (_, Remedy::FreeSpace) => Code::ResourceExhausted,
            (_, Remedy::Retry) => Code::Aborted,
            (_, Remedy::FixCall) => Code::InvalidArgument,
            (_, Remedy::Repair) => Code::DataLoss,
            _ => Code::Internal,
        };
        Self::new(code, error)
    }
}

impl From<KeyError> for Fault {
    fn from(error: KeyError) -> Self {
        invalid(error)
    }
}

impl From<RangeError> for Fault {
    fn from(error: RangeError) -> Self {
        invalid(error)
    }
}
