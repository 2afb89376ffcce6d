//! Draws Kindred's lead over the best peer in each row that has a target, on a logarithmic scale.

use std::fmt;

use kindred_benches::figures::three_digits;

use crate::report::Table;

const WIDTH: f64 = 900.0;
const LINE: f64 = 18.0;
/// Where a tie is, and how far from it twice or half the speed.
const TIE: f64 = 540.0;
const DOUBLING: f64 = 56.0;

pub struct Chart<'a>(pub &'a [Table]);

fn place(lead: f64) -> f64 {
    TIE + DOUBLING * lead.log2().clamp(-2.2, 4.2)
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut body, mut y) = (String::new(), 3.0 * LINE);
        for table in self.0 {
            let mut title = Some(&table.title);
            for (row, standing) in table.rows.iter().filter_map(|row| Some((row, row.standing()?)))
            {
                let (lead, Some(wanted)) = standing.lead() else { continue };
                if let Some(title) = title.take() {
                    y += 1.4 * LINE;
                    body += &format!("<text x='8' y='{y:.0}' font-weight='bold'>{title}</text>\n");
                }
                y += LINE;
                let colour = match lead {
                    _ if lead >= wanted => "#2b7bba",
                    1.0.. => "#e8a33d",
                    _ => "#c8402f",
                };
                let (left, right, top) = (place(lead).min(TIE), place(lead).max(TIE), y - 11.0);
                body += &format!(
                    "<text x='20' y='{y:.0}'>{}</text>\
                     <path d='M{left:.0} {top:.0}H{right:.0}v13H{left:.0}z' fill='{colour}'/>\
                     <path d='M{:.0} {:.0}v17' stroke='#000' stroke-width='2'/>\
                     <text x='{:.0}' y='{y:.0}'>{}× {}</text>\n",
                    row.name,
                    place(wanted),
                    top - 2.0,
                    right.max(place(wanted)) + 6.0,
                    three_digits(lead),
                    standing.peer,
                );
            }
        }
        let height = y + LINE;
        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height:.0}' \
             font-family='sans-serif' font-size='12'><path d='M0 0H{WIDTH}V{height:.0}H0z' fill='#fff'/>\n\
             <text x='8' y='{LINE}'>How many times better Kindred is than the best peer. The black mark is \
             the target. Blue meets it, amber leads and misses it, and red loses.</text>"
        )?;
        for lead in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
            let (x, top) = (place(lead), 3.0 * LINE);
            writeln!(
                f,
                "<path d='M{x} {top}V{y:.0}' stroke='#ddd'/><text x='{x}' y='{}' text-anchor='middle'>{lead}×</text>",
                top - 4.0
            )?;
        }
        writeln!(f, "{body}</svg>")
    }
}
