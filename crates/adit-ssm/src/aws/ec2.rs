//! What EC2 knows and Systems Manager does not: an instance's VPC, and those that are stopped.

use std::collections::BTreeMap;

use adit_core::{Error, Result};
use adit_remote::{InstanceId, Target};
use roxmltree::{Document, Node};

use super::Client;
use super::inventory::filters;
use crate::instance::label;

const PAGE_SIZE: &str = "100";
/// Every state but those on the way out.
const STATES: [&str; 4] = ["pending", "running", "stopping", "stopped"];

/// An instance as EC2 describes it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ec2Instance {
    pub id: InstanceId,
    /// One of [`STATES`].
    pub state: String,
    pub tags: BTreeMap<String, String>,
}

impl Ec2Instance {
    /// Returns its name and id, for messages.
    pub fn label(&self) -> String {
        label(&self.id, self.tags.get("Name").map(String::as_str))
    }

    /// Returns whether it is stopped or stopping.
    pub fn is_off(&self) -> bool {
        self.state.starts_with("stop")
    }
}

impl Client {
    /// Lists the instances that match, by id. It gives `None` for a target that EC2 cannot know.
    pub(super) async fn ec2_instances(&self, target: &Target) -> Result<Option<Vec<Ec2Instance>>> {
        let one = |name: &str, value: String| vec![(name.to_owned(), value)];
        let filters = match target {
            Target::Id(id) if id.as_str().starts_with("i-") => one("instance-id", id.to_string()),
            Target::Id(_) | Target::Containers(_) => return Ok(None),
            Target::Address(address) => one("private-ip-address", address.to_string()),
            Target::Vpc(id) => one("vpc-id", id.clone()),
            _ => filters(target),
        };
        self.describe_instances(filters).await.map(Some)
    }

    /// Lists the instances that pass every filter, by id.
    pub(super) async fn describe_instances(
        &self,
        filters: Vec<(String, String)>,
    ) -> Result<Vec<Ec2Instance>> {
        let mut parameters = vec![
            ("MaxResults".to_owned(), PAGE_SIZE.to_owned()),
            ("Filter.1.Name".to_owned(), "instance-state-name".to_owned()),
        ];
        for (number, state) in (1..).zip(STATES) {
            parameters.push((format!("Filter.1.Value.{number}"), state.to_owned()));
        }
        for (number, (name, value)) in (2..).zip(filters) {
            parameters.push((format!("Filter.{number}.Name"), name));
            parameters.push((format!("Filter.{number}.Value.1"), literal(&value)));
        }
        let first_page = parameters.len();
        let mut instances = Vec::new();
        loop {
            let xml = self.aws.call_ec2("DescribeInstances", &parameters).await?;
            let document = parse(&xml, "DescribeInstancesResponse")?;
            let reply = document.root_element();
            let page = items(reply, "reservationSet").flat_map(|each| items(each, "instancesSet"));
            instances.extend(page.filter_map(instance));
            let Some(token) = text(reply, "nextToken") else {
                break;
            };
            parameters.truncate(first_page);
            parameters.push(("NextToken".to_owned(), token));
        }
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(instances)
    }

    /// Calls StartInstances, which changes nothing for an instance that has started already.
    pub(super) async fn start_instance(&self, id: &InstanceId) -> Result<()> {
        let parameters = [("InstanceId.1".to_owned(), id.to_string())];
        let xml = self.aws.call_ec2("StartInstances", &parameters).await?;
        parse(&xml, "StartInstancesResponse").map(drop)
    }

    /// Returns the VPC of a subnet.
    pub async fn vpc_of_subnet(&self, subnet: &str) -> Result<Option<String>> {
        let parameters = [("SubnetId.1".to_owned(), subnet.to_owned())];
        let xml = self.aws.call_ec2("DescribeSubnets", &parameters).await?;
        let document = parse(&xml, "DescribeSubnetsResponse")?;
        let mut subnets = items(document.root_element(), "subnetSet");
        Ok(subnets.find_map(|subnet| text(subnet, "vpcId")))
    }
}

/// Escapes the wildcards of a filter's value, so that `web-*` starts no instance but one of that name.
fn literal(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('*', r"\*")
        .replace('?', r"\?")
}

/// Parses a reply. Without the check of its root, a proxy's page could pass for an empty list.
fn parse<'a>(xml: &'a str, root: &str) -> Result<Document<'a>> {
    let document = Document::parse(xml).ok();
    document
        .filter(|document| document.root_element().tag_name().name() == root)
        .ok_or_else(|| {
            Error::failed(format!("the reply from EC2's endpoint is not a {root}"))
                .hint("Check the endpoint, and any proxy on the way.")
        })
}

fn instance(node: Node<'_, '_>) -> Option<Ec2Instance> {
    let tag = |tag| Some((text(tag, "key")?, text(tag, "value").unwrap_or_default()));
    Some(Ec2Instance {
        id: InstanceId::new(text(node, "instanceId")?),
        state: text(child(node, "instanceState")?, "name")?,
        tags: items(node, "tagSet").filter_map(tag).collect(),
    })
}

fn child<'a, 'input>(parent: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    let mut children = parent.children();
    children.find(|node| node.tag_name().name() == name)
}

fn text(parent: Node<'_, '_>, name: &str) -> Option<String> {
    Some(child(parent, name)?.text()?.to_owned())
}

fn items<'a, 'input>(
    parent: Node<'a, 'input>,
    list: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    let members = child(parent, list)
        .into_iter()
        .flat_map(|list| list.children());
    members.filter(Node::is_element)
}
