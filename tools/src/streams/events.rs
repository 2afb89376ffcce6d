//! Passes what the store says of damage on to standard error.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use kindred_db::internals::DAMAGE_EVENTS;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::output::message;

/// A command may open a store twice, and hear the same twice.
#[derive(Default)]
struct Messages {
    last: Mutex<String>,
}

impl<S: Subscriber> Layer<S> for Messages {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, text: &dyn Debug| {
            let (line, mut last) = (
                format!("warning: {text:?}"),
                self.last.lock().unwrap_or_else(PoisonError::into_inner),
            );
            if line != *last {
                message(&line);
                *last = line;
            }
        });
    }
}

pub fn tell_of_damage() {
    let targets = Targets::new().with_target(DAMAGE_EVENTS, Level::WARN);
    let subscriber = tracing_subscriber::registry().with(Messages::default()).with(targets);
    tracing::subscriber::set_global_default(subscriber).expect("no other has been set");
}
