ephemeral "adit_proxy" "vpc" {
  target = "tag:Role=web"
  allow  = [trimprefix(var.cluster_endpoint, "https://")]
}

provider "kubernetes" {
  host                   = var.cluster_endpoint
  cluster_ca_certificate = base64decode(var.cluster_authority)
  token                  = var.cluster_token
  proxy_url              = ephemeral.adit_proxy.vpc.url
}

provider "helm" {
  kubernetes = {
    host                   = var.cluster_endpoint
    cluster_ca_certificate = base64decode(var.cluster_authority)
    token                  = var.cluster_token
    proxy_url              = ephemeral.adit_proxy.vpc.url
  }
}

resource "kubernetes_config_map_v1" "settings" {
  metadata {
    name = "settings"
  }
  data = { colour = "blue" }
}

resource "helm_release" "app" {
  name  = "app"
  chart = var.chart
}
