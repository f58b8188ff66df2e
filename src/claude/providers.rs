//! The cloud providers that Claude Code can use, and what each one needs.

use crate::base::environment::is_truthy;

/// Gives a variable's value. It must know only variables that the user set.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Provider {
    /// The variable that selects it.
    switch: &'static str,
    /// The start of the names of its credentials.
    pub prefix: &'static str,
    /// The variable that gives it another address.
    pub base_url: &'static str,
    pub hosts: fn(Lookup) -> Vec<String>,
}

pub static PROVIDERS: [Provider; 4] = [
    Provider {
        switch: "CLAUDE_CODE_USE_BEDROCK",
        prefix: "AWS_",
        base_url: "ANTHROPIC_BEDROCK_BASE_URL",
        hosts: bedrock_hosts,
    },
    Provider {
        switch: "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        prefix: "AWS_",
        base_url: "ANTHROPIC_AWS_BASE_URL",
        hosts: |lookup| {
            vec![format!(
                "aws-external-anthropic.{}.api.aws",
                aws_region(lookup)
            )]
        },
    },
    Provider {
        switch: "CLAUDE_CODE_USE_VERTEX",
        prefix: "GOOGLE_",
        base_url: "ANTHROPIC_VERTEX_BASE_URL",
        hosts: vertex_hosts,
    },
    Provider {
        switch: "CLAUDE_CODE_USE_FOUNDRY",
        prefix: "AZURE_",
        base_url: "ANTHROPIC_FOUNDRY_BASE_URL",
        hosts: foundry_hosts,
    },
];

/// The providers that the user has turned on.
pub fn selected(lookup: Lookup) -> impl Iterator<Item = &'static Provider> {
    let is_on =
        |provider: &&Provider| lookup(provider.switch).is_some_and(|value| is_truthy(&value));
    PROVIDERS.iter().filter(is_on)
}

fn aws_region(lookup: Lookup) -> String {
    let set = lookup("AWS_REGION").or_else(|| lookup("AWS_DEFAULT_REGION"));
    set.unwrap_or_else(|| "us-east-1".to_owned())
}

fn bedrock_hosts(lookup: Lookup) -> Vec<String> {
    let region = aws_region(lookup);
    let services = ["bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"];
    let mut hosts = Vec::from(services.map(|service| format!("{service}.{region}.amazonaws.com")));
    let small_model = lookup("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION");
    hosts.extend(small_model.map(|region| format!("bedrock-runtime.{region}.amazonaws.com")));
    hosts
}

fn vertex_hosts(lookup: Lookup) -> Vec<String> {
    let models = match lookup("CLOUD_ML_REGION").as_deref().unwrap_or("us-east5") {
        "global" => "aiplatform.googleapis.com".to_owned(),
        area @ ("us" | "eu") => format!("aiplatform.{area}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    };
    vec!["oauth2.googleapis.com".to_owned(), models]
}

fn foundry_hosts(lookup: Lookup) -> Vec<String> {
    let mut hosts = vec!["login.microsoftonline.com".to_owned()];
    let resource = lookup("ANTHROPIC_FOUNDRY_RESOURCE");
    hosts.extend(resource.map(|resource| format!("{resource}.services.ai.azure.com")));
    hosts
}
