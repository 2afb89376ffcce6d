//! Google's advice for new traffic: 500 operations a second, and half as many again every five minutes.

use std::time::{Duration, Instant};

const FIRST_RATE: u32 = 500;
const GROWTH: f64 = 1.5;
const STEP: Duration = Duration::from_secs(300);

pub struct Pace {
    first_rate: Option<u32>,
    /// How long it has been writing at its full rate. Time without writes makes Datastore no readier.
    busy: Duration,
    next_turn: Option<Instant>,
}

impl Pace {
    pub fn new(rate: Option<u32>, is_service: bool) -> Self {
        Self {
            first_rate: rate.or(is_service.then_some(FIRST_RATE)),
            busy: Duration::ZERO,
            next_turn: None,
        }
    }

    /// How long to wait at `now`, before making `writes`.
    pub fn book(&mut self, writes: usize, now: Instant) -> Duration {
        let Some(first_rate) = self.first_rate else { return Duration::ZERO };
        let rate =
            f64::from(first_rate.max(1)) * GROWTH.powf(self.busy.div_duration_f64(STEP).floor());
        let (turn, length) = (
            self.next_turn.map_or(now, |turn| turn.max(now)),
            Duration::from_secs_f64(writes as f64 / rate),
        );
        (self.next_turn, self.busy) = (Some(turn + length), self.busy + length);
        turn - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_starts_at_500_and_grows_by_half_every_five_minutes_of_writing() {
        let (mut pace, start) = (Pace::new(None, true), Instant::now());
        let turns = Vec::from_iter((0..2000).map(|_| pace.book(500, start).as_secs()));
        let in_step =
            |step: u64| turns.iter().filter(|&&turn| turn / 300 == step).count() * 500 / 300;
        assert_eq!(in_step(0), 500);
        assert!(in_step(1).abs_diff(750) <= 2 && in_step(2).abs_diff(1125) <= 2);

        let (mut idle, later) = (Pace::new(None, true), start + 10 * STEP);
        assert_eq!([start, later, later].map(|now| idle.book(500, now).as_secs()), [0, 0, 1]);
        assert_eq!(Pace::new(None, false).book(usize::MAX, start), Duration::ZERO);
    }
}
