//! A sandbox with several users, two proxies and a container's credentials, which tells who signed.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use adit_sandbox::{Config, Request, SSO_TOKEN, Sandbox};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;

use super::table::{Case, Outcome};
use crate::credentials::use_files;
use crate::support::aws;
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::servers::serve;

const USERS: [&str; 3] = ["alice", "bob", "carol"];
const LAST_CALLS: [&str; 2] = ["sts:GetCallerIdentity", "ssm:DescribeInstanceInformation"];

pub struct Rig {
    pub home: Home,
    pub aws: Sandbox,
    /// What stands for each word in angle brackets.
    words: Vec<(String, String)>,
    /// The proxy and the login of each CONNECT.
    connects: Arc<Mutex<Vec<String>>>,
    written: Mutex<Vec<PathBuf>>,
}

impl Rig {
    pub fn start() -> Self {
        let (mut home, aws) = aws::start_with(Config {
            tls: true,
            ..Config::default()
        });
        use_files(&mut home, &aws);
        aws.add_user("temp", "secret", Some("token"));
        let endpoint = aws.endpoint();
        let port = endpoint.rsplit(':').next().unwrap();
        let connects = Arc::default();
        let proxy = |name| proxy(name, port.parse().unwrap(), Arc::clone(&connects));
        let mut words = vec![
            ("home".to_owned(), home.path().display().to_string()),
            ("endpoint".to_owned(), endpoint.clone()),
            ("port".to_owned(), port.to_owned()),
            ("one".to_owned(), proxy("one")),
            ("two".to_owned(), proxy("two")),
            ("container".to_owned(), container()),
            ("role".to_owned(), "arn:aws:iam::123456789012:role".into()),
            ("sso token".to_owned(), SSO_TOKEN.to_owned()),
        ];
        for user in USERS {
            aws.add_user(user, "secret", None);
            let keys = format!("aws_access_key_id = {user}\naws_secret_access_key = secret");
            let json =
                format!(r#""Version": 1, "AccessKeyId": "{user}", "SecretAccessKey": "secret""#);
            home.write(format!("{user}.json"), format!("{{{json}}}"));
            words.push((format!("keys {user}"), keys));
            words.push((format!("json {user}"), json));
        }
        home.write("token", "a.b.c");
        Self {
            home,
            aws,
            words,
            connects,
            written: Mutex::default(),
        }
    }

    /// Writes the case's files, in place of the last one's.
    pub fn furnish(&self, case: &Case) {
        let mut written = self.written.lock();
        for path in written.drain(..) {
            fs::remove_file(path).unwrap();
        }
        // The CLI keeps the credentials of roles here.
        let _ = fs::remove_dir_all(self.home.join(".aws/cli"));
        for (path, content) in &case.files {
            let content = self.fill_in(content) + "\n";
            written.push(self.home.write_executable(path, content));
        }
    }

    /// Runs a program in the case's environment, and says how it fell short of `expected`.
    pub fn expect(
        &self,
        who: &str,
        mut command: Command,
        case: &Case,
        expected: &Outcome,
    ) -> Result<(), String> {
        for name in &case.unset {
            command = command.env_remove(name);
        }
        for (name, value) in &case.env {
            command = command.env(name, self.fill_in(value));
        }
        self.connects.lock().clear();
        let before = self.aws.requests().len();
        let output = command.run();
        let signer = self.signer(&self.aws.requests()[before..]);
        let is_as_expected = match expected {
            Outcome::Signs(_) => signer.as_deref() == expected.signer(),
            Outcome::Refuses(words) => {
                let has_words = !who.starts_with("adit") || output.contains(words);
                signer.is_none() && output.code() != Some(0) && has_words
            }
        };
        if is_as_expected {
            return Ok(());
        }
        Err(format!(
            "{who}: expected {expected:?}, and {signer:?} signed\n{output}"
        ))
    }

    /// Describes the last call that the sandbox accepted, as the table does.
    fn signer(&self, requests: &[Request]) -> Option<String> {
        let is_last_call = |request: &Request| {
            LAST_CALLS.contains(&&*request.action) && !request.caller.is_empty()
        };
        let place = requests.iter().rposition(is_last_call)?;
        let mut words = vec![origin(&requests[..=place])];
        let authorization = requests[place].headers["authorization"].to_str().unwrap();
        let region = authorization.split('/').nth(2).unwrap();
        if region != "us-east-1" {
            words.push(format!("in {region}"));
        }
        words.extend(self.connects.lock().pop());
        Some(words.join(" "))
    }

    fn fill_in(&self, text: &str) -> String {
        let fill = |text: String, (word, value): &(String, String)| {
            text.replace(&format!("<{word}>"), value)
        };
        self.words.iter().fold(text.to_owned(), fill)
    }
}

/// Describes who made the last of `requests`, and through which roles.
fn origin(requests: &[Request]) -> String {
    let (last, earlier) = requests.split_last().unwrap();
    let name = last.caller.split('/').nth(1).unwrap();
    let issued = earlier.iter().rposition(|request| {
        let role = request.parameters["RoleArn"].as_str();
        let role = role.or(request.parameters["role_name"].as_str());
        role.is_some_and(|role| role.rsplit('/').next() == Some(name))
    });
    let Some(place) = issued else {
        return name.to_owned();
    };
    match earlier[place].action.as_str() {
        "sts:AssumeRoleWithWebIdentity" => format!("token > {name}"),
        "sso:GetRoleCredentials" => format!("sso > {name}"),
        _ => format!("{} > {name}", origin(&earlier[..=place])),
    }
}

/// Reads the head of an HTTP request.
fn read_head(stream: &TcpStream) -> Vec<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Starts a proxy that leads to the sandbox's port and nowhere else. Returns its address.
fn proxy(name: &'static str, sandbox_port: u16, connects: Arc<Mutex<Vec<String>>>) -> String {
    let port = serve(move |mut client| {
        let head = read_head(&client);
        let login = head.iter().find_map(|line| {
            let (header, value) = line.split_once(": Basic ")?;
            let login = String::from_utf8(STANDARD.decode(value).unwrap()).unwrap();
            header
                .eq_ignore_ascii_case("proxy-authorization")
                .then(|| format!(" as {login}"))
        });
        connects
            .lock()
            .push(format!("via {name}{}", login.unwrap_or_default()));
        if !head
            .first()
            .is_some_and(|line| line.contains(&format!(":{sandbox_port} ")))
        {
            return;
        }
        let far = TcpStream::connect(("127.0.0.1", sandbox_port)).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &far), (&far, &client)] {
                scope.spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Write);
                });
            }
        });
    });
    format!("127.0.0.1:{port}")
}

/// Starts a container's credentials endpoint, which hands out the keys of `temp`. Returns its URL.
fn container() -> String {
    let port = serve(|mut client| {
        read_head(&client);
        let body = r#"{"AccessKeyId": "temp", "SecretAccessKey": "secret", "Token": "token", "Expiration": "2099-01-01T00:00:00Z"}"#;
        let length = body.len();
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close");
        let _ = write!(
            client,
            "{head}\r\nContent-Type: application/json\r\n\r\n{body}"
        );
    });
    format!("http://127.0.0.1:{port}/credentials")
}
