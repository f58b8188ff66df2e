//! Runs git on a scratch git directory that borrows the real one's objects.
//!
//! That git sees no configuration, hook, remote or variable of anyone's, and is confined to reading.
//! It is there to decode packs, indexes and reftables.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::confine;
use super::objects::Format;
use crate::git::checkouts::Places;
use crate::policy::access::Reach;

/// For all that one [`Reader`] does.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_LISTING_BYTES: u64 = 256 << 20;

pub struct Reader {
    git: PathBuf,
    git_dir: TempDir,
    readable: Vec<PathBuf>,
    deadline: Instant,
    pub format: Format,
}

impl Reader {
    pub fn new(places: &Places, format: Format, stores: &[PathBuf]) -> Result<Self> {
        let git_dir = places.closed_temp_dir("permbox-git-");
        let git_dir = git_dir.context("no temp folder is out of the sandbox's reach")?;
        let git = installed_gits(places).next();
        // The sandbox could have made a store a symlink to any folder.
        let is_open = |real: &PathBuf| {
            stores.contains(real) || places.access(real, true).reach >= Reach::Read
        };
        let real = stores.iter().filter_map(|store| store.canonicalize().ok());
        let stores: Vec<_> = real.filter(is_open).collect();
        let names = stores.iter().map(|at| at.as_os_str().as_encoded_bytes());
        let names: Vec<_> = names.filter(|name| !name.contains(&b'\n')).collect();
        let reader = Self {
            git: git.context("no git on PATH is out of the sandbox's reach")?,
            readable: [&stores[..], &[git_dir.path().to_owned()]].concat(),
            git_dir,
            deadline: Instant::now() + TIME_LIMIT,
            format,
        };
        reader.put("objects/info/alternates", &names.join(&b'\n'))?;
        reader.configure("")?;
        reader.put("HEAD", b"ref: refs/heads/.invalid\n")?;
        fs::create_dir(reader.git_dir.path().join("refs"))?;
        Ok(reader)
    }

    /// Switches to reftables, and to a git that can read them.
    pub fn with_reftables(mut self, places: &Places) -> Result<Self> {
        self.configure("refstorage = reftable\n")?;
        for git in installed_gits(places) {
            self.git = git;
            if !self.listing(&["rev-parse", "--git-dir"], b"")?.is_empty() {
                return Ok(self);
            }
        }
        anyhow::bail!("no git out of the sandbox's reach can read reftables; install git 2.45")
    }

    fn configure(&self, extensions: &str) -> Result<()> {
        let format = match self.format {
            Format::Sha1 => "",
            Format::Sha256 => "objectformat = sha256\n",
        };
        let config = format!(
            "[core]\nrepositoryformatversion = 1\ncommitgraph = false\nmultipackindex = false\n\
             [extensions]\n{format}{extensions}"
        );
        self.put("config", config.as_bytes())
    }

    /// Puts a file into the scratch git directory.
    pub fn put(&self, name: impl AsRef<Path>, content: &[u8]) -> Result<()> {
        let path = self.git_dir.path().join(name);
        let folder = fs::create_dir_all(path.parent().unwrap_or(&path));
        let written = folder.and_then(|()| fs::write(&path, content));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Starts a git command that reads `input`, or else what [`Conversation::say`] sends.
    pub fn start(&self, arguments: &[&str], input: Option<OwnedFd>) -> Result<Conversation> {
        check_time(self.deadline)?;
        // A socket, because reading a pipe has no time limit.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIME_LIMIT))?;
        let mut git = Command::new(&self.git);
        git.args(arguments)
            .env_clear()
            .env("GIT_DIR", self.git_dir.path())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ALLOC_LIMIT", "512m")
            .env("GIT_FLUSH", "0")
            .current_dir(&self.git_dir)
            .process_group(0)
            .stdin(input.unwrap_or(theirs.try_clone()?.into()))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null());
        let child = confine::spawn(&mut git, &self.readable);
        Ok(Conversation {
            child: child.with_context(|| format!("cannot run {}", self.git.display()))?,
            output: BufReader::with_capacity(64 << 10, ours),
            deadline: self.deadline,
        })
    }

    /// Starts a git command that reads `input`.
    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Conversation> {
        let mut file = tempfile::NamedTempFile::new_in(&self.git_dir)?;
        file.write_all(input)?;
        self.start(arguments, Some(File::open(&file)?.into()))
    }

    /// Everything that a git command prints.
    pub fn listing(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.feed(arguments, input)?.rest()
    }

    /// The name and type of the object that each query leads to. git's word is only a hint.
    pub fn look_up(&self, queries: &[Vec<u8>]) -> Result<Vec<Option<(String, String)>>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let check = "--batch-check=%(objectname) %(objecttype)";
        let listing = self.listing(&["cat-file", check, "--buffer"], &queries.join(&b'\n'))?;
        let answer = |line: &str| {
            let (id, kind) = line
                .split_once(' ')
                .filter(|(_, kind)| *kind != "missing")?;
            Some((self.format.parse_id(id.as_bytes())?, kind.to_owned()))
        };
        let listing = String::from_utf8_lossy_owned(listing);
        let answers: Vec<_> = listing.lines().map(answer).collect();
        ensure!(answers.len() == queries.len(), "git ended early");
        Ok(answers)
    }
}

/// The gits that the sandbox cannot have replaced.
fn installed_gits(places: &Places) -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // The system's comes first: a version manager's shim would not work without its variables.
    let mut folders = Vec::from(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
    folders.extend(std::env::split_paths(&path));
    let outside = folders.into_iter().filter_map(|at| at.canonicalize().ok());
    let outside = outside.filter(|folder| !places.is_writable(folder));
    let programs = outside.filter_map(|folder| folder.join("git").canonicalize().ok());
    programs.filter(|git| git.is_file() && !places.is_writable(git))
}

fn check_time(deadline: Instant) -> Result<()> {
    ensure!(
        Instant::now() < deadline,
        "reading it takes more than {TIME_LIMIT:?}"
    );
    Ok(())
}

/// A running git, which ends when this is dropped.
pub struct Conversation {
    child: Child,
    pub output: BufReader<UnixStream>,
    deadline: Instant,
}

impl Conversation {
    pub fn say(&mut self, line: &str) -> Result<()> {
        check_time(self.deadline)?;
        let sent = self
            .output
            .get_mut()
            .write_all(format!("{line}\n").as_bytes());
        sent.context("git ended early")
    }

    /// All that git still prints.
    pub fn rest(&mut self) -> Result<Vec<u8>> {
        let mut rest = Vec::new();
        let mut output = (&mut self.output).take(MAX_LISTING_BYTES);
        output
            .read_to_end(&mut rest)
            .context("git does not answer")?;
        ensure!(output.limit() > 0, "git prints more than 256 MiB");
        Ok(rest)
    }

    /// Waits for a git that has closed its output. If the supervisor reaped it, nothing is known.
    pub fn has_failed(&mut self) -> bool {
        self.child.wait().is_ok_and(|status| !status.success())
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        // An error means that the supervisor has already reaped it.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
