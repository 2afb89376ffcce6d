//! Gathers the figures of one suite, sets Kindred's beside the best peer's, and writes them as Markdown.

use std::fmt;

use kindred_benches::engines::{OURS, OURS_OWNING};
use kindred_benches::figures::{median, per_second, three_digits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    PerSecond,
    /// A ratio that should be high.
    Share,
    /// A cost, in this unit.
    Cost(&'static str),
}

struct Row {
    name: String,
    unit: Unit,
    figures: Vec<(&'static str, f64)>,
}

impl Row {
    fn figure(&self, engine: &str) -> Option<f64> {
        let mut rounds = self.figures.iter().filter(|(name, _)| *name == engine).peekable();
        rounds.peek().is_some().then(|| median(rounds.map(|&(_, figure)| figure)))
    }

    fn written(&self, figure: f64) -> String {
        match self.unit {
            Unit::PerSecond => format!("{}/s", per_second(figure)),
            Unit::Share => format!("{}×", three_digits(figure)),
            Unit::Cost(unit) => format!("{}{unit}", three_digits(figure)),
        }
    }

    /// Kindred's figure divided by the best peer's.
    fn ratio(&self) -> Option<String> {
        let peers = self.figures.iter().map(|&(name, _)| name);
        let sign = if let Unit::Cost(_) = self.unit { -1.0 } else { 1.0 };
        let (peer, best) = peers
            .filter(|name| ![OURS, OURS_OWNING].contains(name))
            .filter_map(|name| Some((name, self.figure(name)?)))
            .max_by(|left, right| (sign * left.1).total_cmp(&(sign * right.1)))?;
        Some(format!("{}× {peer}", three_digits(self.figure(OURS)? / best)))
    }
}

pub struct Table {
    title: String,
    engines: Vec<&'static str>,
    rows: Vec<Row>,
}

impl Table {
    pub fn new(title: String) -> Self {
        Self { title, engines: Vec::new(), rows: Vec::new() }
    }

    /// Notes one round's figure.
    pub fn add(&mut self, engine: &'static str, name: &str, unit: Unit, figure: f64) {
        if !self.engines.contains(&engine) {
            self.engines.push(engine);
        }
        match self.rows.iter_mut().find(|row| row.name == name) {
            Some(row) => row.figures.push((engine, figure)),
            None => {
                self.rows.push(Row { name: name.into(), unit, figures: vec![(engine, figure)] })
            }
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} | {} | Ratio |", self.title, self.engines.join(" | "))?;
        writeln!(f, "{}|", "|---".repeat(self.engines.len() + 2))?;
        for row in &self.rows {
            write!(f, "| {} | ", row.name)?;
            for engine in &self.engines {
                let figure = row.figure(engine).map(|figure| row.written(figure));
                write!(f, "{} | ", figure.unwrap_or_default())?;
            }
            writeln!(f, "{} |", row.ratio().unwrap_or_default())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(unit: Unit) -> String {
        let mut table = Table::new(String::new());
        let ours = [(OURS, 9.0), (OURS, 6.0), (OURS, 1.0), (OURS_OWNING, 5.0)];
        for (engine, figure) in ours.into_iter().chain([("low", 2.0), ("high", 4.0)]) {
            table.add(engine, "row", unit, figure);
        }
        table.rows[0].ratio().unwrap()
    }

    #[test]
    fn the_median_is_set_beside_the_best_peer_in_the_direction_of_its_unit() {
        assert_eq!(ratio(Unit::PerSecond), "1.50× high");
        assert_eq!(ratio(Unit::Cost("")), "3.00× low");
    }
}
