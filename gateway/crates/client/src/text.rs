//! Values as a terminal shows them.

/// Keeps text from moving the terminal's cursor, or from passing for a line of ours.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

pub fn rate(bps: f64) -> String {
    match bps {
        1e9.. => format!("{:.2} Gb/s", bps / 1e9),
        1e6.. => format!("{:.1} Mb/s", bps / 1e6),
        _ => format!("{:.0} kb/s", bps / 1e3),
    }
}
