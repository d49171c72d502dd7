//! Logs: one line of text on stderr for each event.

use std::fmt::{self, Write};

use tracing::{Level, Subscriber};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{MakeWriter, format};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::Flags;

/// Starts logging, and logs the warnings about the flags.
pub fn init(flags: &Flags) {
    subscriber(flags.verbosity, std::io::stderr).init();
    for warning in flags.warnings() {
        tracing::warn!("{warning}");
    }
}

fn subscriber(verbosity: u32, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> impl Subscriber {
    let level = match verbosity {
        0..=2 => Level::INFO,
        3..=4 => Level::DEBUG,
        5.. => Level::TRACE,
    };
    // Below warnings, the SDK and the HTTP clients log whole requests, with their credentials.
    let filter = Targets::new().with_default(Level::WARN).with_target(env!("CARGO_CRATE_NAME"), level);
    let fields = format::debug_fn(|line, field, value| match field.name() {
        "message" => write!(Escaping(line), "{value:?}"),
        name => write!(Escaping(line), "{name}={value:?}"),
    });
    let text = tracing_subscriber::fmt::layer().with_target(false).fmt_fields(fields.delimited(" "));
    tracing_subscriber::registry().with(filter).with(text.with_writer(writer))
}

/// Prints why the process ends. Unlike a log line it may span lines, and it needs no `init`.
pub fn print_fatal(message: &str) {
    let mut text = String::new();
    for line in message.lines() {
        let _ = Escaping(&mut text).write_str(line);
        text.push('\n');
    }
    // With stderr gone there is nobody left to tell.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

/// Keeps users' text from forging a log line, driving the terminal or reordering what is shown.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(self.0, "{}", c.escape_default())
            } else {
                self.0.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::Mutex;

    use super::*;

    fn logged(verbosity: u32, log: impl FnOnce()) -> String {
        let (mut reader, writer) = std::io::pipe().unwrap();
        tracing::subscriber::with_default(subscriber(verbosity, Mutex::new(writer)), log);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        text
    }

    #[test]
    fn verbosity_opens_our_own_logs_and_never_those_of_dependencies() {
        for (verbosity, lines) in [(0, 2), (2, 2), (3, 3), (4, 3), (5, 4), (99, 4)] {
            let text = logged(verbosity, || {
                tracing::info!("info");
                tracing::debug!("debug");
                tracing::trace!("trace");
                tracing::warn!(target: "aws_config", "warning");
                tracing::info!(target: "aws_config", "secret");
            });
            assert!(text.lines().count() == lines && !text.contains("secret"), "-v={verbosity}: {text}");
        }
    }

    #[test]
    fn users_text_stays_on_its_line() {
        let name = "é\n\u{1b}[2J\u{202e}";
        let text = logged(0, || tracing::info_span!("sync", node = %name).in_scope(|| tracing::info!(%name, "{name}")));
        let escaped = r"é\n\u{1b}[2J\u{202e}";
        assert!(text.ends_with(&format!("INFO sync{{node={escaped}}}: {escaped} name={escaped}\n")), "{text}");
    }
}
