use adit_core::ExposeSecret;
use serde_json::{Value, json};

use crate::document::{Document, Known};
use crate::login::Protocol;
use crate::server::Login;

const OLD: &str = "Old-Passw0rd";
const PLAIN: &str = "New-Passw0rd";
const ODD: &str = r#"n w:@/&;'"}\%"#;

/// Rewrites a secret that has `copy` beside its login, and returns the copy or `None` if it is stale.
fn rewrite(old: &str, copy: impl Into<Value>, user: &str, password: &str) -> Option<Value> {
    let secret = json!({"username": "app", "password": old, "copy": copy.into()});
    let known = Known {
        user: Some("app"),
        host: Some("db"),
        protocol: Some(Protocol::Postgres),
        placeholder: "the-placeholder",
    };
    let new = Login {
        user: Some(user),
        password,
    };
    let document = Document::parse(&secret.to_string().into()).unwrap();
    let rewritten = document.with_login(new, known);
    let after: Value = serde_json::from_str(rewritten.text.expose_secret()).unwrap();
    assert_eq!([&after["username"], &after["password"]], [user, password]);
    assert!(
        rewritten
            .stale_keys
            .iter()
            .all(|key| key.starts_with("copy"))
    );
    rewritten
        .stale_keys
        .is_empty()
        .then(|| after["copy"].clone())
}

#[test]
fn a_plain_login_is_replaced_in_every_usual_form() {
    for form in [
        "postgres://<user>:<pass>@replica:5432/app?sslmode=require",
        "jdbc:mysql://db/app?user=<user>&password=<pass>&useSSL=true",
        "jdbc:postgresql://db/app?user=<user>",
        "postgres://<user>@db/app",
        "host=db user=<user> sslpassword=other password=<pass> uuid=1",
        "host=db dbname=app user=<user> password=<pass>",
        "host=db user='<user>' password='<pass>' dbname=app",
        "Server=db;Database=app;User Id=<user>;Password=<pass>;",
        "Driver={MySQL};Uid=<user>;Pwd={<pass>}",
        "DB_USER=<user>\r\nDB_PASSWORD=\"<pass>\"\r\n",
        "db:6379,user=<user>,password=<pass>,ssl=True",
        "<user>:<pass>@tcp(db:3306)/app",
        "db:5432:app:<user>:<pass>",
        r#"{"user":"<user>","pwd":"<pass>","n":1.10}"#,
    ] {
        let fill = |user, password| form.replace("<user>", user).replace("<pass>", password);
        for user in ["app", "app_clone"] {
            let after = rewrite(OLD, fill("app", OLD), user, PLAIN);
            assert_eq!(after, Some(fill(user, PLAIN).into()), "{form}");
        }
    }
    let nested = |password: &str| json!([{"db_pass": password, "url": format!("postgresql+psycopg://:{password}@c")}]);
    assert_eq!(rewrite(OLD, nested(OLD), "app", PLAIN), Some(nested(PLAIN)));
}

#[test]
fn each_form_gets_its_own_encoding_and_is_read_back() {
    let encoded = "n%20w%3A%40%2F%26%3B%27%22%7D%5C%25";
    for (form, odd) in [
        ("postgres://app:<pass>@other/app", encoded),
        ("jdbc:mysql://db/app?password=<pass>&a=b", encoded),
        ("host=db password=<pass> user=app", r#"'n w:@/&;\'"}\\%'"#),
        (
            "Host=db;Password=<pass>;Pooling=true",
            r#""n w:@/&;'""}\%""#,
        ),
        ("Driver=x;Pwd=<pass>;A=b", r#"{n w:@/&;'"}}\%}"#),
    ] {
        let with_odd = form.replace("<pass>", odd);
        let after = rewrite(OLD, form.replace("<pass>", OLD), "app", ODD);
        assert_eq!(after, Some(with_odd.clone().into()), "{form}");
        let back = rewrite(ODD, with_odd, "app", PLAIN).unwrap();
        let unquoted = back.as_str().unwrap().replace(['\'', '"', '{', '}'], "");
        assert_eq!(unquoted, form.replace("<pass>", PLAIN));
    }
}

#[test]
fn a_copy_that_cannot_be_updated_is_reported() {
    for (copy, new) in [
        (json!(OLD), PLAIN),
        (json!(format!("redis://:{OLD}@cache")), PLAIN),
        (json!(format!("mysql://app:{OLD}@other")), PLAIN),
        (json!({"redis_password": OLD}), PLAIN),
        (json!(format!("mysql -uapp -p{OLD}")), PLAIN),
        (json!("Basic YXBwOk9sZC1QYXNzdzByZA=="), PLAIN),
        (json!(format!("postgres://other:{OLD}@db")), PLAIN),
        (json!(format!("host=db user=other password={OLD}")), PLAIN),
        (json!({"user": "other", "password": OLD}), PLAIN),
        (json!(format!("PASSWORD={OLD}\n")), ODD),
        (json!(format!("app:{OLD}@tcp(db)/app")), ODD),
    ] {
        assert_eq!(rewrite(OLD, copy.clone(), "app", new), None, "{copy}");
    }
    // Without a password of the secret's own, any password in a URL may be the one.
    assert_eq!(rewrite("", "postgres://app:x@other", "app", PLAIN), None);
    assert_eq!(rewrite("", "host=db password=x", "app", PLAIN), None);
}

#[test]
fn what_only_looks_like_a_copy_stays() {
    for (old, copy) in [
        ("postgres", json!("postgres://other@db/postgres")),
        ("password", json!("the password of the application")),
        (OLD, json!("amqp://app:another-one@queue")),
        ("the-placeholder", json!({"api_token": "the-placeholder"})),
    ] {
        assert_eq!(rewrite(old, copy.clone(), "app", PLAIN), Some(copy));
    }
}

#[test]
fn a_new_user_changes_only_the_names_that_are_this_logins() {
    let keys = |user: &str, password: &str| {
        json!({
            "PGUSER": user, "PGPASSWORD": password,
            "queue_user": "app", "queue_password": "another-one",
            "bastion": "ssh://app@bastion", "queue": "host=queue user=app password=another-one",
        })
    };
    let after = rewrite(OLD, keys("app", OLD), "app_clone", PLAIN);
    assert_eq!(after, Some(keys("app_clone", PLAIN)));
    assert_eq!(
        rewrite(OLD, json!({"db_user": "app"}), "app_clone", PLAIN),
        None
    );
}

#[test]
fn a_url_with_the_placeholder_or_a_dead_password_is_brought_up_to_date() {
    for (old, url) in [
        (
            "the-placeholder",
            "postgres://app:the-placeholder@alias/app",
        ),
        (OLD, "postgres://app:long-dead@db/app"),
        (OLD, "jdbc:mysql://db/app?user=app&password=long-dead"),
    ] {
        let after = rewrite(old, url, "app", PLAIN).unwrap();
        assert!(after.as_str().unwrap().contains(PLAIN));
    }
}
