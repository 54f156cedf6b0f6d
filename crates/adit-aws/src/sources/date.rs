//! Expiry dates, as helpers and older versions of the aws CLI write them.

use std::time::SystemTime;

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;

/// Reads RFC 3339 and its usual neighbours: a space for the `T`, `UTC` for the `Z`, an offset without
/// its colon, or no zone, which is taken for UTC. It also reads HTTP's dates.
pub(super) fn parse(text: &str) -> Option<SystemTime> {
    let text = text.trim();
    let date = DateTime::from_str(text, Format::HttpDate).or_else(|_| {
        let normal = normalize(text).unwrap_or_default();
        DateTime::from_str(&normal, Format::DateTimeWithOffset)
    });
    SystemTime::try_from(date.ok()?).ok()
}

fn normalize(text: &str) -> Option<String> {
    let (day, rest) = text.split_once(['T', 't', ' '])?;
    let zone_start = rest.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.');
    let (time, zone) = rest.split_at(zone_start.unwrap_or(rest.len()));
    // Go prints the offset and then the zone's name.
    let zone = zone.split_whitespace().next().unwrap_or("Z");
    let offset = match zone.replace(':', "").as_str() {
        "Z" | "z" | "UTC" | "GMT" => "Z".to_owned(),
        digits => match digits.split_at_checked(3)? {
            (hours, "") => format!("{hours}:00"),
            (hours, minutes) => format!("{hours}:{minutes}"),
        },
    };
    Some(format!("{day}T{time}{offset}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_spelling_is_the_same_moment() {
        let moment = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_553_445);
        for text in [
            "2030-01-02T03:04:05Z",
            "2030-01-02T03:04:05UTC",
            "2030-01-02T03:04:05",
            "2030-01-02T03:04:05.000000+00:00",
            "2030-01-02 04:04:05+01:00",
            "2030-01-02T08:34:05+0530",
            "2030-01-01T22:04:05-05",
            "2030-01-02 04:04:05 +0100 CET",
            "Wed, 02 Jan 2030 03:04:05 GMT",
        ] {
            assert_eq!(parse(text), Some(moment), "{text}");
        }
        for text in ["", "tomorrow", "2030-01-02T03:04:05 CET", "2030-01-02 é"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
