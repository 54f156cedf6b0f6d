//! Taking the other emulator's EC2 instances as the sandbox's own.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header;
use parking_lot::Mutex;
use roxmltree::{Document, Node};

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

/// One reply to DescribeInstances.
#[derive(Debug, PartialEq, Eq)]
struct Page {
    instances: Vec<Described>,
    next_token: Option<String>,
}

async fn describe(cloud: &Cloud, endpoint: SocketAddr) -> io::Result<Vec<Described>> {
    let mut page = describe_page(cloud, endpoint, None).await?;
    let mut instances = page.instances;
    while let Some(token) = page.next_token {
        page = describe_page(cloud, endpoint, Some(&token)).await?;
        instances.append(&mut page.instances);
    }
    Ok(instances)
}

async fn describe_page(
    cloud: &Cloud,
    endpoint: SocketAddr,
    token: Option<&str>,
) -> io::Result<Page> {
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("Action", "DescribeInstances"), ("Version", "2016-11-15")])
        .extend_pairs(token.map(|token| ("NextToken", token)))
        .finish();
    // Emulators check no signature, and read only the service and the region from this.
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={}/20260101/{REGION}/ec2/aws4_request, SignedHeaders=host, Signature=0",
        cloud.user_key.id
    );
    let request = http::Request::post("/")
        .header(header::AUTHORIZATION, authorization)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(Bytes::from(form))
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
fn parse(xml: &str) -> Option<Page> {
    let document = Document::parse(xml).ok()?;
    let root = document.root_element();
    let reservations = items(root, "reservationSet");
    let instances: Vec<Described> = reservations
        .flat_map(|reservation| items(reservation, "instancesSet"))
        .map(|instance| Described {
            id: text(instance, &["instanceId"]),
            state: text(instance, &["instanceState", "name"]),
            address: text(instance, &["privateIpAddress"]),
            tags: items(instance, "tagSet")
                .map(|tag| (text(tag, &["key"]), text(tag, &["value"])))
                .collect(),
        })
        .collect();
    let is_id = |id: &str| {
        id.strip_prefix("i-")
            .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    let is_valid = root.has_tag_name("DescribeInstancesResponse")
        && instances.iter().all(|instance| is_id(&instance.id));
    let next_token = Some(text(root, &["nextToken"])).filter(|token| !token.is_empty());
    is_valid.then_some(Page {
        instances,
        next_token,
    })
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

/// Returns the members of the list `name`.
fn items<'a>(node: Node<'a, 'a>, name: &str) -> impl Iterator<Item = Node<'a, 'a>> + use<'a> {
    let list = child(node, name).into_iter();
    list.flat_map(|list| list.children().filter(Node::is_element))
}

/// Returns the text at the end of a path of names, or nothing.
fn text(node: Node<'_, '_>, path: &[&str]) -> String {
    let found = path.iter().try_fold(node, |node, name| child(node, name));
    found
        .and_then(|node| node.text())
        .unwrap_or_default()
        .to_owned()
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
        assert_eq!(parse(xml).unwrap().instances, [expected]);
        for other in ["", "<html></html>", &xml.replace("i-0abc", "i-/../x")] {
            assert_eq!(parse(other), None, "{other}");
        }
    }
}
