//! Taking the other emulator's EC2 instances as the sandbox's own.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header;
use parking_lot::Mutex;
use xmlparser::{ElementEnd, Token, Tokenizer};

use super::send;
use crate::cloud::Cloud;
use crate::{Instance, Power, REGION, Sandbox};

/// The time that the other emulator has to list its instances. moto loads EC2 at the first call.
const MAX_LISTING_TIME: Duration = Duration::from_mins(2);

/// The instances that were made in the other emulator.
#[derive(Default)]
pub(crate) struct Adopted {
    /// Each with the state that it last had there.
    instances: Mutex<BTreeMap<String, (Arc<Instance>, Power)>>,
    /// Held while listing, so that an older list is never applied after a newer one.
    listing: tokio::sync::Mutex<()>,
}

impl Adopted {
    pub fn all(&self) -> Vec<Arc<Instance>> {
        let instances = self.instances.lock();
        instances
            .values()
            .map(|(instance, _)| Arc::clone(instance))
            .collect()
    }
}

impl Sandbox {
    /// The instance with this id, which may have been made at [`crate::Config::forward_to`].
    pub fn instance_by_id(&self, id: &str) -> Option<Arc<Instance>> {
        self.cloud
            .all_instances()
            .into_iter()
            .find(|instance| instance.id == id)
    }
}

/// One instance in a reply to DescribeInstances.
#[derive(Debug, Default, PartialEq, Eq)]
struct Described {
    id: String,
    state: String,
    address: String,
    tags: BTreeMap<String, String>,
}

/// Lists the instances at `endpoint`, and boots, stops, ends or tags the sandbox's to match.
pub(crate) async fn adopt_instances(cloud: &Cloud, endpoint: SocketAddr) -> io::Result<()> {
    let _in_turn = cloud.adopted.listing.lock().await;
    let listed = tokio::time::timeout(MAX_LISTING_TIME, describe(cloud, endpoint))
        .await
        .map_err(|_| {
            io::Error::other(format!(
                "http://{endpoint} does not answer ec2:DescribeInstances"
            ))
        })??;
    let mut instances = cloud.adopted.instances.lock();
    for described in listed {
        let power = match described.state.as_str() {
            "pending" | "running" => Power::Running,
            "stopping" | "stopped" => Power::Stopped,
            _ => Power::Terminated,
        };
        let (instance, last_power) = instances.entry(described.id.clone()).or_insert_with(|| {
            let instance = Instance::with_id(
                described.id,
                described.address,
                cloud.folder(),
                &cloud.config,
            );
            (Arc::new(instance), Power::Running)
        });
        instance.set_tags(described.tags);
        match std::mem::replace(last_power, power) {
            last if last == power => {}
            _ if power == Power::Running => instance.start(),
            _ => instance.set_power(power),
        }
    }
    Ok(())
}

async fn describe(cloud: &Cloud, endpoint: SocketAddr) -> io::Result<Vec<Described>> {
    // Emulators check no signature, and read only the service and the region from this.
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={}/20260101/{REGION}/ec2/aws4_request, SignedHeaders=host, Signature=0",
        cloud.user_key.id
    );
    let request = http::Request::post("/")
        .header(header::AUTHORIZATION, authorization)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(Bytes::from_static(
            b"Action=DescribeInstances&Version=2016-11-15",
        ))
        .map_err(io::Error::other)?;
    let response = send(endpoint, request).await?;
    let listed = str::from_utf8(response.body()).ok().and_then(parse);
    listed.ok_or_else(|| {
        io::Error::other(format!(
            "http://{endpoint} answered ec2:DescribeInstances with {}, and no list of instances",
            response.status()
        ))
    })
}

/// Reads a reply to DescribeInstances. An id has to be fit for the name of a folder.
fn parse(xml: &str) -> Option<Vec<Described>> {
    const INSTANCE: [&str; 5] = [
        "DescribeInstancesResponse",
        "reservationSet",
        "item",
        "instancesSet",
        "item",
    ];
    let mut instances = Vec::<Described>::new();
    let mut path = Vec::new();
    let mut is_listing = false;
    let mut tag = (String::new(), String::new());
    for token in Tokenizer::from(xml) {
        match token.ok()? {
            Token::ElementStart { local, .. } => {
                path.push(local.as_str());
                is_listing |= path == INSTANCE[..1];
                if path == INSTANCE {
                    instances.push(Described::default());
                }
            }
            Token::ElementEnd {
                end: ElementEnd::Close(..) | ElementEnd::Empty,
                ..
            } => {
                if let Some(["tagSet", "item"]) = path.strip_prefix(&INSTANCE) {
                    instances
                        .last_mut()?
                        .tags
                        .extend([std::mem::take(&mut tag)]);
                }
                path.pop();
            }
            Token::Text { text } => {
                let field = match path.strip_prefix(&INSTANCE) {
                    Some(["instanceId"]) => &mut instances.last_mut()?.id,
                    Some(["instanceState", "name"]) => &mut instances.last_mut()?.state,
                    Some(["privateIpAddress"]) => &mut instances.last_mut()?.address,
                    Some(["tagSet", "item", "key"]) => &mut tag.0,
                    Some(["tagSet", "item", "value"]) => &mut tag.1,
                    _ => continue,
                };
                *field = unescape(&text);
            }
            _ => {}
        }
    }
    let is_id = |id: &str| {
        id.strip_prefix("i-")
            .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    (is_listing && instances.iter().all(|instance| is_id(&instance.id))).then_some(instances)
}

fn unescape(text: &str) -> String {
    const ENTITIES: [(&str, &str); 7] = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#34;", "\""),
        ("&apos;", "'"),
        ("&#39;", "'"),
        ("&amp;", "&"),
    ];
    ENTITIES
        .iter()
        .fold(text.to_owned(), |text, (entity, character)| {
            text.replace(entity, character)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_an_instances_own_fields_and_refuses_other_replies() {
        let xml = "<DescribeInstancesResponse><reservationSet><item><instancesSet><item>\
            <instanceId>i-0abc</instanceId><instanceState><code>80</code><name>stopped</name></instanceState>\
            <privateIpAddress>10.0.0.1</privateIpAddress>\
            <networkInterfaceSet><item><privateIpAddress>10.9.9.9</privateIpAddress></item></networkInterfaceSet>\
            <tagSet><item><key>Name</key><value>a &amp;lt; b</value></item><item><key>Empty</key><value/></item></tagSet>\
            </item></instancesSet></item></reservationSet></DescribeInstancesResponse>";
        let expected = Described {
            id: "i-0abc".into(),
            state: "stopped".into(),
            address: "10.0.0.1".into(),
            tags: [
                ("Name".into(), "a &lt; b".into()),
                ("Empty".into(), String::new()),
            ]
            .into(),
        };
        assert_eq!(parse(xml), Some(vec![expected]));
        for other in ["", "<html></html>", &xml.replace("i-0abc", "i-/../x")] {
            assert_eq!(parse(other), None, "{other}");
        }
    }
}
