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
        1e6.. => format!("{}M", three_digits(rate / 1e6)),
        1e3.. => format!("{}k", three_digits(rate / 1e3)),
        _ => three_digits(rate),
    }
}

/// A number with at least three digits, and no more than that after the point.
pub fn three_digits(number: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| number < limit).count();
    format!("{number:.decimals$}")
}
