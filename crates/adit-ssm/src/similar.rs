//! The names that a mistyped one may have meant.

use adit_core::text;

const MAX_NAMED: usize = 8;
/// How alike two names must be, from 0 to 1, by the edits that lead from one to the other.
const MIN_LIKENESS: f64 = 0.6;

/// Returns a sentence that lists the names nearest to `wanted`, or all of them if they are few and
/// none is near. It is empty if there is nothing to list.
pub(crate) fn sentence<'a>(wanted: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let by_edits = strsim::normalized_damerau_levenshtein(&name, &wanted);
        if name.contains(&wanted) || wanted.contains(&name) {
            return by_edits.max(MIN_LIKENESS);
        }
        by_edits
    };
    let mut rated: Vec<_> = known
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| (likeness(name), name.as_str()))
        .collect();
    rated.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    rated.dedup();
    let near = rated.partition_point(|(likeness, _)| *likeness >= MIN_LIKENESS);
    let (lead, count) = match (near, rated.len()) {
        (1.., _) => ("Similar names", near.min(MAX_NAMED)),
        (0, all @ 1..=MAX_NAMED) => ("The names in use", all),
        _ => return String::new(),
    };
    let names: Vec<&str> = rated[..count].iter().map(|(_, name)| *name).collect();
    text::printable(&format!("{lead}: {}.", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_the_near_names_or_else_a_few() {
        let mut known = ["orders", "orders-replica", "billing", "orders"]
            .map(String::from)
            .to_vec();
        assert_eq!(sentence("odrers", &known), "Similar names: orders.");
        assert_eq!(
            sentence("ORD", &known),
            "Similar names: orders, orders-replica."
        );
        assert!(sentence("zzz", &known).starts_with("The names in use: "));
        known.extend((0..20).map(|number| format!("db-{number}")));
        assert_eq!(sentence("zzz", &known), "");
    }
}
