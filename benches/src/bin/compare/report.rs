//! Gathers the figures of one suite, judges them against their targets, and writes them as Markdown.

use std::fmt;

use kindred_benches::figures::{median, per_second, three_digits};

const OURS: &str = "Kindred";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    PerSecond,
    /// A ratio that should be high.
    Share,
    /// A cost, in this unit.
    Cost(&'static str),
}

/// What Kindred's figure must reach: at least this for a rate, and at most this for a cost.
#[derive(Clone, Copy)]
pub enum Target {
    /// A multiple of the best peer's.
    Best(f64),
    /// A multiple of the best among these.
    BestOf(&'static [&'static str], f64),
    Figure(f64),
    None,
}

pub struct Row {
    pub name: String,
    unit: Unit,
    target: Target,
    figures: Vec<(&'static str, f64)>,
}

/// Kindred beside the best of the peers that a row is judged by.
pub struct Standing {
    pub peer: &'static str,
    ratio: f64,
    wanted: Option<f64>,
    is_cost: bool,
}

impl Standing {
    /// How many times better Kindred is, and is meant to be.
    pub fn lead(&self) -> (f64, Option<f64>) {
        let lead = |ratio: f64| if self.is_cost { ratio.recip() } else { ratio };
        (lead(self.ratio), self.wanted.map(lead))
    }
}

impl Row {
    fn figure(&self, engine: &str) -> Option<f64> {
        let mut rounds = self.figures.iter().filter(|(name, _)| *name == engine).peekable();
        rounds.peek().is_some().then(|| median(rounds.map(|&(_, figure)| figure)))
    }

    fn is_cost(&self) -> bool {
        matches!(self.unit, Unit::Cost(_))
    }

    pub fn standing(&self) -> Option<Standing> {
        let (among, wanted) = match self.target {
            Target::Best(ratio) => (None, Some(ratio)),
            Target::BestOf(peers, ratio) => (Some(peers), Some(ratio)),
            Target::None => (None, None),
            Target::Figure(_) => return None,
        };
        let counts = |name: &&str| *name != OURS && among.is_none_or(|peers| peers.contains(name));
        let peers = self.figures.iter().map(|&(name, _)| name).filter(counts);
        let sign = if self.is_cost() { -1.0 } else { 1.0 };
        let (peer, best) = peers
            .filter_map(|name| Some((name, self.figure(name)?)))
            .max_by(|left, right| (sign * left.1).total_cmp(&(sign * right.1)))?;
        Some(Standing { peer, ratio: self.figure(OURS)? / best, wanted, is_cost: self.is_cost() })
    }

    fn written(&self, figure: f64) -> String {
        match self.unit {
            Unit::PerSecond => format!("{}/s", per_second(figure)),
            Unit::Share => format!("{}×", three_digits(figure)),
            Unit::Cost(unit) => format!("{}{unit}", three_digits(figure)),
        }
    }

    /// The ratio and the target, as two cells.
    fn verdict(&self) -> String {
        let judged = |measured: f64, wanted: f64, written: String| match self.is_cost() {
            true => format!("≤ {written}{}", if measured <= wanted { "" } else { ", **missed**" }),
            false => format!("≥ {written}{}", if measured >= wanted { "" } else { ", **missed**" }),
        };
        match (self.target, self.figure(OURS), self.standing()) {
            (Target::Figure(wanted), Some(ours), _) => {
                format!(" | {}", judged(ours, wanted, self.written(wanted)))
            }
            (.., Some(Standing { peer, ratio, wanted, .. })) => {
                let target = wanted.map(|wanted| judged(ratio, wanted, format!("{wanted}×")));
                format!("{}× {peer} | {}", three_digits(ratio), target.unwrap_or_default())
            }
            _ => " | ".to_owned(),
        }
    }
}

pub struct Table {
    pub title: String,
    engines: Vec<&'static str>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn new(title: String) -> Self {
        Self { title, engines: Vec::new(), rows: Vec::new() }
    }

    /// Notes one round's figure.
    pub fn add(
        &mut self,
        engine: &'static str,
        name: &str,
        unit: Unit,
        target: Target,
        figure: f64,
    ) {
        if !self.engines.contains(&engine) {
            self.engines.push(engine);
        }
        match self.rows.iter_mut().find(|row| row.name == name) {
            Some(row) => row.figures.push((engine, figure)),
            None => self.rows.push(Row {
                name: name.into(),
                unit,
                target,
                figures: vec![(engine, figure)],
            }),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} | {} | Ratio | Target |", self.title, self.engines.join(" | "))?;
        writeln!(f, "{}|", "|---".repeat(self.engines.len() + 3))?;
        for row in &self.rows {
            write!(f, "| {} | ", row.name)?;
            for engine in &self.engines {
                write!(
                    f,
                    "{} | ",
                    row.figure(engine).map(|figure| row.written(figure)).unwrap_or_default()
                )?;
            }
            writeln!(f, "{} |", row.verdict())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(unit: Unit, target: Target) -> String {
        let mut table = Table::new(String::new());
        for (engine, figure) in [(OURS, 9.0), (OURS, 6.0), (OURS, 1.0), ("low", 2.0), ("high", 4.0)]
        {
            table.add(engine, "row", unit, target, figure);
        }
        table.rows[0].verdict()
    }

    #[test]
    fn the_median_is_judged_against_the_best_peer_in_the_direction_of_its_unit() {
        assert_eq!(verdict(Unit::PerSecond, Target::Best(1.5)), "1.50× high | ≥ 1.5×");
        assert_eq!(verdict(Unit::PerSecond, Target::Best(2.0)), "1.50× high | ≥ 2×, **missed**");
        assert_eq!(verdict(Unit::Cost(""), Target::Best(2.0)), "3.00× low | ≤ 2×, **missed**");
        assert_eq!(verdict(Unit::Cost(""), Target::BestOf(&["high"], 2.0)), "1.50× high | ≤ 2×");
        assert_eq!(verdict(Unit::Cost(" ms"), Target::Figure(5.0)), " | ≤ 5.00 ms, **missed**");
    }
}
