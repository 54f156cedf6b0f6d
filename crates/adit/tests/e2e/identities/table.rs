//! The format of the `.txt` files beside this one.
//!
//! ```text
//! === the name of the case
//! env NAME=value NAME=value    added to the environment; shell quoting applies
//! unset NAME
//! profile work                 as --profile, or as the provider's `profile`
//! aws: alice > deploy          the user or source, then each role; or `refuses`
//! adit: refuses: WORDS         where it differs from `aws`. adit's refusals must say WORDS
//! hashicorp/aws: bob           where it differs from `aws`, apart from proxies
//! provider: bob                where it differs from `hashicorp/aws`
//! --- .aws/config              a file in the home, up to the next --- or ===
//! ```
//!
//! An outcome ends in `in REGION` unless that is us-east-1, and in `via PROXY` or `via PROXY as
//! LOGIN` if there was one. A user's key id is its name, and its secret is `secret`. `temp` also has
//! the session token `token`. The words in angle brackets are filled in by [`super::rig`].

/// One home and environment, and what each program does in it.
pub struct Case {
    pub name: String,
    pub env: Vec<(String, String)>,
    pub unset: Vec<String>,
    pub profile: Option<String>,
    pub files: Vec<(String, String)>,
    pub aws: Outcome,
    pub adit: Outcome,
    pub hashicorp: Outcome,
    pub provider: Outcome,
    /// Whether it says anything of its own about Terraform.
    pub is_disputed: bool,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Signs(String),
    /// No call is signed, and the output has these words.
    Refuses(String),
}

impl Outcome {
    fn parse(text: &str) -> Self {
        match text.strip_prefix("refuses") {
            Some(words) => Self::Refuses(words.trim_start_matches([':', ' ']).to_owned()),
            None => Self::Signs(text.to_owned()),
        }
    }

    pub fn signer(&self) -> Option<&str> {
        match self {
            Self::Signs(signer) => Some(signer),
            Self::Refuses(_) => None,
        }
    }
}

pub fn parse(table: &str) -> Vec<Case> {
    table.split("=== ").skip(1).map(parse_case).collect()
}

fn parse_case(text: &str) -> Case {
    let mut parts = text.split("\n--- ");
    let head = parts.next().unwrap();
    let after = |word: &'static str| head.lines().filter_map(move |line| line.strip_prefix(word));
    let outcome = |word| after(word).next().map(Outcome::parse);
    let aws = outcome("aws: ").unwrap();
    let adit = outcome("adit: ").unwrap_or(aws.clone());
    // Go never sends a request for a loopback address to a proxy.
    let direct = |outcome: &Outcome| match outcome {
        Outcome::Signs(text) => Outcome::Signs(text.split(" via ").next().unwrap().to_owned()),
        refusal @ Outcome::Refuses(_) => refusal.clone(),
    };
    let hashicorp = outcome("hashicorp/aws: ");
    let provider = outcome("provider: ");
    let pair = |text: &str, mark| {
        let (name, value) = text.split_once(mark).unwrap_or((text, ""));
        (name.to_owned(), value.to_owned())
    };
    let assignments = after("env ").flat_map(|line| shlex::split(line).unwrap());
    Case {
        name: head.lines().next().unwrap().to_owned(),
        env: assignments.map(|text| pair(&text, '=')).collect(),
        unset: after("unset ").map(str::to_owned).collect(),
        profile: after("profile ").next().map(str::to_owned),
        files: parts.map(|text| pair(text, '\n')).collect(),
        is_disputed: hashicorp.is_some() || provider.is_some(),
        provider: provider.or(hashicorp.clone()).unwrap_or(direct(&adit)),
        hashicorp: hashicorp.unwrap_or(direct(&aws)),
        aws,
        adit,
    }
}
