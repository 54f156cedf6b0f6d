//! A real kube-apiserver, behind the real kubernetes and helm providers and kubectl.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::aws::{self, assert_nothing_left};
use crate::support::command::{Child, Command, Signal};
use crate::support::databases::identity;
use crate::support::home::Home;
use crate::support::ports::free_port;
use crate::support::terraform::{Core, Workspace};
use crate::support::{tools, wait_until};

/// The only name on the server's certificate. The sandbox gives it to the cluster `main`.
const HOST: &str = "main.eks.localhost";
const TOKEN: &str = "the-clusters-own-token";

/// An API server with no nodes.
struct Cluster {
    port: u16,
    authority: String,
    _servers: [Child; 2],
    home: Home,
}

impl Cluster {
    fn start() -> Self {
        let home = Home::new();
        let (port, client_port, peer_port) = (free_port(), free_port(), free_port());
        let (authority, certificate, key) = identity(HOST);
        home.write("ca.pem", &authority);
        home.write("server.crt", certificate);
        home.write("server.key", key);
        home.write("tokens.csv", format!("{TOKEN},admin,1,system:masters\n"));
        let etcd_url = format!("http://127.0.0.1:{client_port}");
        let etcd = home
            .command(tools::program("kubernetes", "etcd"))
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            .args([
                "--listen-client-urls",
                &etcd_url,
                "--advertise-client-urls",
                &etcd_url,
            ])
            .arg(format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"))
            .spawn();
        let api = home
            .command(tools::program("kubernetes", "kube-apiserver"))
            .args([
                format!("--etcd-servers={etcd_url}"),
                format!("--secure-port={port}"),
            ])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--service-account-key-file=server.crt",
                "--service-account-signing-key-file=server.key",
                "--service-account-issuer=https://issuer.localhost",
                "--service-cluster-ip-range=10.96.0.0/24",
            ])
            .spawn();
        let cluster = Self {
            port,
            authority,
            _servers: [api, etcd].map(|server| server.ending_with(Signal::KILL)),
            home,
        };
        wait_until("the API server is ready", || {
            cluster.get("namespaces/default").run().code() == Some(0)
        });
        cluster
    }

    /// Asks the server itself, without adit.
    fn get(&self, path: &str) -> Command {
        let port = self.port;
        self.home
            .command("curl")
            .args(["-sSf", "--cacert", "ca.pem", "--oauth2-bearer", TOKEN])
            .args(["--resolve", &format!("{HOST}:{port}:127.0.0.1")])
            .arg(format!("https://{HOST}:{port}/api/v1/{path}"))
    }

    fn has_config_map(&self, name: &str) -> bool {
        let list = self
            .get("namespaces/default/configmaps")
            .run()
            .succeeds()
            .json();
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|item| item["metadata"]["name"] == name)
    }
}

/// One test, since the server takes a while to start.
#[test]
fn the_providers_and_kubectl_reach_a_private_cluster_under_its_own_name() {
    let cluster = Cluster::start();
    let (home, aws) = aws::start();
    home.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    );
    home.write(
        "chart/templates/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: from-helm\n",
    );
    let example = tools::in_repository("examples/ephemeral-resources/adit_proxy");
    for (core, url) in [
        (Core::Terraform, "vpc.url"),
        (Core::OpenTofu, "vpc.http_url"),
    ] {
        let mut workspace = Workspace::empty(&home, core);
        for name in ["main.tf", "setup.tf"] {
            workspace.write(name, std::fs::read(example.join(name)).unwrap());
        }
        workspace.edit("vpc.url", url);
        workspace.offer_provider("kubernetes-providers", "kubernetes");
        workspace.offer_provider("kubernetes-providers", "helm");
        workspace
            .set_var(
                "cluster_endpoint",
                format!("https://{HOST}:{}", cluster.port),
            )
            .set_var("cluster_authority", STANDARD.encode(&cluster.authority))
            .set_var("cluster_token", TOKEN)
            .set_var("chart", home.join("chart").display());
        workspace.init().succeeds();
        workspace.save_plan().succeeds();
        let sessions = aws.count("ssm:StartSession");
        workspace.apply_saved_plan().succeeds();
        assert!(aws.count("ssm:StartSession") > sessions);
        assert!(cluster.has_config_map("settings") && cluster.has_config_map("from-helm"));

        let other_name = format!(
            "cluster_endpoint=https://other.eks.localhost:{}",
            cluster.port
        );
        let plan = workspace.command("plan").args([
            "-var",
            &other_name,
            "-target=kubernetes_config_map_v1.settings",
        ]);
        plan.run().fails().says(&format!(
            "certificate is valid for {HOST}, not other.eks.localhost"
        ));
        workspace.destroy().succeeds();
        assert!(!cluster.has_config_map("settings") && !cluster.has_config_map("from-helm"));
        assert_nothing_left(&home, &aws);
    }

    // Only EKS can check an IAM token, so kubectl is given the cluster's own.
    aws.add_eks_cluster("main", cluster.port, &cluster.authority);
    aws.add_eks_cluster("other", cluster.port, &cluster.authority);
    home.link_program("kubectl", tools::program("kubernetes", "kubectl"));
    let kubectl = |name| home.adit(["connect", name, "--", "get", "namespaces"]);
    kubectl("eks:main")
        .args(["--token", TOKEN])
        .run()
        .succeeds()
        .says("kube-system");
    kubectl("eks:main")
        .run()
        .exits_with(1)
        .says("You must be logged in");
    kubectl("eks:other")
        .run()
        .exits_with(1)
        .says("not other.eks.localhost");
    assert_nothing_left(&home, &aws);
}
