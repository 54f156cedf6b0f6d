//! Durations as users write them: `90s`, `5m`, `1h30m`, `30d`.

use std::time::Duration;

use crate::{Error, Result};

/// The longest duration that is accepted. It is far past any real wait, and small enough that
/// adding it to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

/// Parses a duration such as `90s` or `1h30m`. Every number but zero needs a unit.
pub fn parse(text: &str) -> Result<Duration> {
    let refuse = |why: &str| {
        Error::usage(format!("{text:?} is not a duration: {why}"))
            .hint("Write a number with a unit, such as 500ms, 90s, 5m, 1h30m or 30d.")
    };
    // humantime reads `5M` as five months, which is never what was meant by a timeout.
    if text.contains('M') {
        return Err(refuse("minutes are written with a small m"));
    }
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(refuse("it is longer than 100 years"))
        }
        Err(humantime::DurationError::UnknownUnit { unit, .. }) if unit.is_empty() => {
            Err(refuse("it has no unit"))
        }
        Err(humantime::DurationError::UnknownUnit { unit, .. }) => {
            Err(refuse(&format!("{unit:?} is not a unit")))
        }
        Err(error) => Err(refuse(&error.to_string())),
    }
}

/// Formats a duration for a message, in a form that [`parse`] reads: as whole seconds, or as
/// milliseconds if it is shorter than a second.
pub fn format(duration: Duration) -> String {
    match duration.as_secs() {
        0 if !duration.is_zero() => format!("{}ms", duration.subsec_millis()),
        seconds => humantime::format_duration(Duration::from_secs(seconds))
            .to_string()
            .replace(' ', ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_the_usual_forms() {
        for (text, millis, written) in [
            ("0", 0, "0s"),
            ("250ms", 250, "250ms"),
            (" 90s", 90_000, "1m30s"),
            ("1.5h", 5_400_000, "1h30m"),
            ("1h30m", 5_400_000, "1h30m"),
        ] {
            let duration = parse(text).unwrap();
            assert_eq!(duration.as_millis(), millis, "{text}");
            assert_eq!(format(duration), written);
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, why) in [
            ("30", "no unit"),
            ("5M", "small m"),
            ("5 bananas", "\"bananas\" is not a unit"),
            ("999999999999h", "100 years"),
            ("-1s", "not a duration"),
            ("", "not a duration"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.summary().contains(why), "{text}: {error}");
        }
    }
}
