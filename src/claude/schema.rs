//! The types that Claude Code demands of known settings. One wrong value makes it ignore a whole file.
//! Only keys that were seen to do so are listed, so that no working file is refused.

use crate::base::json::{Flaw, Node};
use crate::base::text::listed;

enum Shape {
    Bool,
    Text,
    /// A whole number, at least this.
    Whole(u32),
    /// As `Whole(0)`, but see [`Flaws::unset_ports`].
    Port,
    OneOf(&'static str),
    /// Claude Code drops a bad element by itself.
    AnyList,
    List(&'static Shape),
    /// Keys, separated by spaces, with their shape. A key that ends in `!` is required.
    Object(&'static [(&'static str, Shape)]),
    /// An object of this shape, or anything that is no object.
    IfObject(&'static Shape),
}

const ANY_OBJECT: Shape = Shape::Object(&[]);
const TEXTS: Shape = Shape::List(&Shape::Text);

const SETTINGS: Shape = Shape::Object(&[
    ("permissions", PERMISSIONS),
    ("sandbox", SANDBOX),
    ("hooks", Shape::IfObject(&GUARDING_HOOKS)),
    (
        "statusLine",
        Shape::Object(&[
            ("type!", Shape::OneOf("command")),
            ("command!", Shape::Text),
        ]),
    ),
    (
        "env enabledPlugins fileSuggestion worktree autoMode modelOverrides pluginConfigs spinnerVerbs",
        ANY_OBJECT,
    ),
    (
        "$schema model agent apiKeyHelper outputStyle language awsAuthRefresh awsCredentialExport gcpAuthRefresh \
      otelHeadersHelper plansDirectory minimumVersion autoMemoryDirectory autoUpdatesChannel defaultShell",
        Shape::Text,
    ),
    (
        "includeCoAuthoredBy enableAllProjectMcpServers disableAllHooks alwaysThinkingEnabled respectGitignore \
      allowManagedPermissionRulesOnly allowManagedHooksOnly includeGitInstructions spinnerTipsEnabled \
      autoMemoryEnabled fastMode skipWebFetchPreflight skipDangerousModePermissionPrompt showThinkingSummaries \
      prefersReducedMotion voiceEnabled syntaxHighlightingDisabled promptSuggestionEnabled",
        Shape::Bool,
    ),
    (
        "enabledMcpjsonServers disabledMcpjsonServers availableModels companyAnnouncements claudeMdExcludes \
      allowedHttpHookUrls",
        TEXTS,
    ),
    ("cleanupPeriodDays", Shape::Whole(1)),
    ("disableAutoMode", Shape::OneOf("disable")),
]);

/// A malformed hook for any other event is dropped by itself.
const GUARDING_HOOKS: Shape = Shape::Object(&[(
    "PreToolUse PermissionRequest",
    Shape::List(&Shape::Object(&[("hooks!", Shape::List(&ANY_OBJECT))])),
)]);

const PERMISSIONS: Shape = Shape::Object(&[
    ("allow ask deny", Shape::AnyList),
    ("additionalDirectories", TEXTS),
    (
        "defaultMode",
        Shape::OneOf("acceptEdits auto bypassPermissions default dontAsk manual plan"),
    ),
    (
        "disableBypassPermissionsMode disableAutoMode",
        Shape::OneOf("disable"),
    ),
    (
        "blockReadsOutsideWorkingDirectories blockWritesOutsideWorkingDirectories",
        Shape::Bool,
    ),
]);

const SANDBOX: Shape = Shape::Object(&[
    (
        "enabled failIfUnavailable autoAllowBashIfSandboxed allowUnsandboxedCommands enableWeakerNestedSandbox",
        Shape::Bool,
    ),
    ("excludedCommands", TEXTS),
    ("ignoreViolations", ANY_OBJECT),
    (
        "filesystem",
        Shape::Object(&[
            ("allowRead allowWrite denyRead denyWrite", TEXTS),
            ("allowManagedReadPathsOnly disabled", Shape::Bool),
        ]),
    ),
    (
        "network",
        Shape::Object(&[
            ("allowedDomains deniedDomains allowUnixSockets", TEXTS),
            (
                "allowLocalBinding allowAllUnixSockets allowManagedDomainsOnly strictAllowlist",
                Shape::Bool,
            ),
            ("httpProxyPort socksProxyPort", Shape::Port),
        ]),
    ),
    (
        "credentials",
        Shape::Object(&[
            (
                "files",
                Shape::List(&Shape::Object(&[("path!", Shape::Text), CREDENTIAL_MODE])),
            ),
            (
                "envVars",
                Shape::List(&Shape::Object(&[("name!", Shape::Text), CREDENTIAL_MODE])),
            ),
        ]),
    ),
]);

const CREDENTIAL_MODE: (&str, Shape) = ("mode!", Shape::OneOf("deny mask"));

/// The values in a settings document that Claude Code rejects.
#[derive(Default)]
pub struct Flaws {
    pub wrong_values: Vec<Flaw>,
    /// These do not stop a launch, since Claude Code's published example settings have them.
    pub unset_ports: Vec<Flaw>,
}

pub fn inspect(root: Node) -> Flaws {
    let mut checker = Checker::default();
    checker.check(root, &SETTINGS);
    checker.flaws
}

/// The values in a settings document that Claude Code rejects, of either kind.
pub fn check(root: Node) -> Vec<Flaw> {
    let flaws = inspect(root);
    [flaws.wrong_values, flaws.unset_ports].concat()
}

/// Finding a flaw's position means reading the document again, so a long bad list is not reported in full.
const MAX_FLAWS: usize = 20;

#[derive(Default)]
struct Checker {
    keys: Vec<&'static str>,
    flaws: Flaws,
}

impl Checker {
    fn check(&mut self, node: Node, shape: &Shape) {
        match shape {
            Shape::Port if node.text() == "null" => {
                let flaw = self.flaw(node, "must be a port or be left out, not null");
                self.flaws.unset_ports.push(flaw);
            }
            Shape::Port => self.check(node, &Shape::Whole(0)),
            _ if !shape.fits(node) => {
                self.report(node, &format!("must be {}", shape.description()))
            }
            Shape::List(element) => node
                .items()
                .into_iter()
                .for_each(|item| self.check(item, element)),
            Shape::Object(fields @ [_, ..]) => self.check_fields(node, fields),
            Shape::IfObject(inner) if node.is_object() => self.check(node, inner),
            _ => {}
        }
    }

    fn check_fields(&mut self, object: Node, fields: &[(&'static str, Shape)]) {
        let members = object.members();
        for (names, shape) in fields {
            for name in names.split(' ') {
                let key = name.trim_end_matches('!');
                self.keys.push(key);
                match members.iter().find(|(found, _)| found == key) {
                    Some(&(_, value)) => self.check(value, shape),
                    None if key != name => self.report(object, "is missing"),
                    None => {}
                }
                self.keys.pop();
            }
        }
    }

    fn report(&mut self, node: Node, complaint: &str) {
        if self.flaws.wrong_values.len() < MAX_FLAWS {
            let flaw = self.flaw(node, complaint);
            self.flaws.wrong_values.push(flaw);
        }
    }

    fn flaw(&self, node: Node, complaint: &str) -> Flaw {
        node.flaw(format!(
            "the value of `{}` {complaint}",
            self.keys.join(".")
        ))
    }
}

impl Shape {
    fn fits(&self, node: Node) -> bool {
        let is_whole_from =
            |least: u32, number: f64| number.fract() == 0.0 && number >= least.into();
        match self {
            Shape::Bool => matches!(node.text(), "true" | "false"),
            Shape::Text => node.text().starts_with('"'),
            Shape::Whole(least) => node
                .text()
                .parse()
                .is_ok_and(|number| is_whole_from(*least, number)),
            Shape::OneOf(choices) => node.as_str().is_some_and(|value| listed(choices, &value)),
            Shape::AnyList | Shape::List(_) => node.is_array(),
            Shape::Object(_) => node.is_object(),
            Shape::Port | Shape::IfObject(_) => true,
        }
    }

    fn description(&self) -> String {
        match self {
            Shape::Bool => "true or false".to_owned(),
            Shape::Text => "a string".to_owned(),
            Shape::Whole(least) => format!("a whole number, {least} or more"),
            Shape::Port => "a port".to_owned(),
            Shape::OneOf(choices) => format!("\"{}\"", choices.replace(' ', "\" or \"")),
            Shape::AnyList | Shape::List(_) => "a list, in [ ]".to_owned(),
            Shape::Object(_) | Shape::IfObject(_) => "an object, in { }".to_owned(),
        }
    }
}
