//! The lines of MySQL's and MariaDB's `SHOW GRANTS`, apart from whom they are for.

/// One line, which can be given to another account.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Grant {
    /// All that stands before the account, as the server quoted it.
    head: String,
    /// The right to pass it on. The rest of the line, which can hold a password's hash, is dropped.
    option: &'static str,
}

impl Grant {
    /// Parses a line for `user@host`, or returns `None` if it is for somebody else.
    pub fn parse(line: &str, user: &str, host: &str) -> Option<Self> {
        let backquoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        let (head, tail) = line
            .rsplit_once(&format!(" {}@{}", backquoted(user), backquoted(host)))
            .or_else(|| line.rsplit_once(&format!(" '{user}'@'{host}'")))?;
        let option = [" WITH GRANT OPTION", " WITH ADMIN OPTION"]
            .into_iter()
            .find(|option| tail.contains(option));
        Some(Self {
            head: head.to_owned(),
            option: option.unwrap_or_default(),
        })
    }

    /// Returns the statement that gives it to an account, which is quoted already.
    pub fn statement(&self, account: &str) -> String {
        format!("{} {account}{}", self.head, self.option)
    }

    /// Returns whether it gives nothing, as the first line of an account without global rights does.
    pub fn is_empty(&self) -> bool {
        self.privileges().is_empty() && self.head.starts_with("GRANT ") && self.option.is_empty()
    }

    /// Returns whether it takes a privilege back in one database.
    pub fn is_revoke(&self) -> bool {
        self.head.starts_with("REVOKE ")
    }

    /// Returns each privilege with its object, or each role with an empty one.
    pub fn privileges(&self) -> Vec<(&str, &str)> {
        let Some(rights) = self
            .head
            .strip_prefix("GRANT ")
            .and_then(|rest| rest.strip_suffix(" TO"))
        else {
            return Vec::new();
        };
        let parts = split(rights, " ON ");
        let object = parts.get(1).copied().unwrap_or_default();
        split(parts[0], ",")
            .into_iter()
            .map(|privilege| (privilege.trim(), object))
            .filter(|(privilege, _)| *privilege != "USAGE")
            .collect()
    }
}

/// Returns the privileges in `held` that `wanted` does not have, as they would be written in a grant.
pub(super) fn surplus(held: &[Grant], wanted: &[Grant]) -> Vec<String> {
    let wanted: Vec<_> = wanted.iter().flat_map(Grant::privileges).collect();
    held.iter()
        .flat_map(Grant::privileges)
        .filter(|(privilege, object)| {
            !wanted.contains(&(privilege, object)) && !wanted.contains(&("ALL PRIVILEGES", object))
        })
        .map(|(privilege, object)| match object {
            "" => privilege.to_owned(),
            _ => format!("{privilege} ON {object}"),
        })
        .collect()
}

/// Splits at each separator that is outside backquotes and a list of columns.
fn split<'t>(text: &'t str, separator: &str) -> Vec<&'t str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    let mut is_in_list = false;
    for (index, character) in text.char_indices() {
        match character {
            '`' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' | ')' => is_in_list = character == '(',
            _ if !is_in_list && index >= start && text[index..].starts_with(separator) => {
                parts.push(&text[start..index]);
                start = index + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Grant {
        Grant::parse(line, "app", "%").unwrap()
    }

    #[test]
    fn a_line_is_given_to_another_account_without_the_password() {
        for (line, given) in [
            (
                "GRANT PROCESS ON *.* TO `app`@`%` IDENTIFIED BY PASSWORD '*AB' REQUIRE SSL WITH GRANT OPTION MAX_USER_CONNECTIONS 5",
                "GRANT PROCESS ON *.* TO x WITH GRANT OPTION",
            ),
            (
                "GRANT `r`@`%` TO `app`@`%` WITH ADMIN OPTION",
                "GRANT `r`@`%` TO x WITH ADMIN OPTION",
            ),
            (
                "REVOKE INSERT ON `d`.* FROM `app`@`%`",
                "REVOKE INSERT ON `d`.* FROM x",
            ),
            (
                "SET DEFAULT ROLE `r` FOR `app`@`%`",
                "SET DEFAULT ROLE `r` FOR x",
            ),
            (
                "GRANT SELECT ON `d`.* TO 'app'@'%'",
                "GRANT SELECT ON `d`.* TO x",
            ),
        ] {
            assert_eq!(parse(line).statement("x"), given);
        }
        assert!(parse("GRANT USAGE ON *.* TO `app`@`%` IDENTIFIED BY PASSWORD '*AB'").is_empty());
        assert_eq!(
            Grant::parse("GRANT SELECT ON `d`.* TO PUBLIC", "app", "%"),
            None
        );
    }

    #[test]
    fn a_surplus_is_found_privilege_by_privilege() {
        let held = [
            "GRANT SELECT, DROP, UPDATE (`a, ON b`, `c`) ON `d`.`t` TO `app`@`%`",
            "GRANT INSERT ON `e`.* TO `app`@`%`",
            "GRANT `r`@`%`,`s`@`%` TO `app`@`%`",
        ];
        let wanted = [
            "GRANT SELECT, INSERT, UPDATE (`a, ON b`, `c`) ON `d`.`t` TO `app`@`%`",
            "GRANT ALL PRIVILEGES ON `e`.* TO `app`@`%`",
            "GRANT `s`@`%` TO `app`@`%`",
        ];
        assert_eq!(
            surplus(&held.map(parse), &wanted.map(parse)),
            ["DROP ON `d`.`t`", "`r`@`%`"]
        );
    }
}
