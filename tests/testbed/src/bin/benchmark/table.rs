//! Markdown tables that also read well as plain text.

/// The first row is the heading. The first `labels` columns are aligned left, and the figures after them right.
pub fn markdown(rows: &[Vec<String>], labels: usize) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).fold(3, usize::max);
    let line = |cell: &dyn Fn(usize) -> String| {
        let padded = (0..rows[0].len()).map(|column| match (cell(column), width(column)) {
            (text, width) if column < labels => format!("| {text:<width$} "),
            (text, width) => format!("| {text:>width$} "),
        });
        format!("{}|\n", padded.collect::<String>())
    };
    let mut lines: Vec<_> =
        rows.iter().map(|row| line(&|column| row.get(column).cloned().unwrap_or_default())).collect();
    lines.insert(1, line(&|column| "-".repeat(width(column) - 1) + if column < labels { "-" } else { ":" }));
    lines.concat()
}
