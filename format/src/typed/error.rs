//! Why a Rust value and an entity do not fit each other.

use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

/// A value that a Rust type cannot be stored as, or loaded from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MismatchError(Box<Mismatch>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Mismatch {
    property: Option<String>,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Problem {
    /// `is_exact` once `found` comes from the stored type, and not from serde's view of it.
    Types {
        expected: String,
        found: String,
        is_exact: bool,
    },
    Other(String),
}

impl MismatchError {
    #[cold]
    fn new(problem: Problem) -> Self {
        Self(Box::new(Mismatch { property: None, problem }))
    }

    #[cold]
    pub(super) fn other(message: impl Display) -> Self {
        Self::new(Problem::Other(message.to_string()))
    }

    /// The path of the property at fault, such as `address.lines[1]`, unless the whole entity is.
    pub fn property(&self) -> Option<&str> {
        self.0.property.as_deref()
    }

    #[cold]
    pub(super) fn within(mut self, outer: impl Display) -> Self {
        self.0.property = Some(match self.0.property {
            Some(inner) if inner.starts_with('[') => format!("{outer}{inner}"),
            Some(inner) => format!("{outer}.{inner}"),
            None => outer.to_string(),
        });
        self
    }

    /// Names the stored type, if it is this very value that has the wrong one.
    #[cold]
    pub(super) fn of_stored(mut self, stored_type: &str) -> Self {
        if let (None, Problem::Types { found, is_exact: is_exact @ false, .. }) =
            (&self.0.property, &mut self.0.problem)
        {
            (*found, *is_exact) = (stored_type.to_owned(), true);
        }
        self
    }

    /// Keeps serde's word for what was found: it comes from some value inside the stored one.
    #[cold]
    pub(super) fn of_inner(mut self) -> Self {
        if let Problem::Types { is_exact, .. } = &mut self.0.problem {
            *is_exact = true;
        }
        self
    }
}

impl Display for MismatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.property() {
            write!(f, "property {path:?}: ")?;
        }
        match &self.0.problem {
            Problem::Types { expected, found, .. } => {
                write!(f, "expected {expected}, found {found}")
            }
            Problem::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for MismatchError {}

impl serde::ser::Error for MismatchError {
    fn custom<T: Display>(message: T) -> Self {
        Self::other(message)
    }
}

impl serde::de::Error for MismatchError {
    fn custom<T: Display>(message: T) -> Self {
        Self::other(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            // The text itself may be long, or private.
            Unexpected::Str(_) => "string".to_owned(),
            other => other.to_string(),
        };
        Self::new(Problem::Types { expected: expected.to_string(), found, is_exact: false })
    }

    fn missing_field(field: &'static str) -> Self {
        Self::other("it is missing; make the field an Option, or give it #[serde(default)]")
            .within(field)
    }
}
