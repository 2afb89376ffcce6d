//! How measurements are summed up and written.

/// The middle one of some rates.
pub fn median(rates: impl Iterator<Item = f64>) -> f64 {
    let mut rates: Vec<f64> = rates.collect();
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

/// A rate with about three digits.
pub fn per_second(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.2}M", rate / 1e6),
        1e5.. => format!("{:.0}k", rate / 1e3),
        _ => format!("{:.1}k", rate / 1e3),
    }
}
