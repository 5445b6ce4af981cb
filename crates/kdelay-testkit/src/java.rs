//! Fetches Apache Kafka through Maven, and runs Java programs against it.
//!
//! Invariant: a cached class path is complete, because it is written under a lock and renamed.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process::spawn_tethered;
use crate::wait::poll_until;
use crate::{Process, scratch_dir, seconds};

pub const DEFAULT_KAFKA_VERSION: &str = "4.4.0";
/// The environment variable that overrides [`DEFAULT_KAFKA_VERSION`].
pub const KAFKA_VERSION_VARIABLE: &str = "KDELAY_TEST_KAFKA_VERSION";

/// Trades peak speed for a quick start and few threads.
pub(crate) const LIGHT_JVM: &[&str] = &["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
const FETCH_TIMEOUT: Duration = seconds(900);
const RUN_TIMEOUT: Duration = seconds(120);

/// The class path of `group:artifact:version` coordinates and their dependencies, fetched once.
pub fn maven_class_path(coordinates: &[&str]) -> Result<String> {
    let pom = pom(coordinates)?;
    let mut hasher = DefaultHasher::new();
    pom.hash(&mut hasher);
    let dir = cache_dir()?.join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let _lock = lock_maven()?;

    let cached = dir.join("class-path");
    if let Ok(class_path) = fs::read_to_string(&cached)
        && env::split_paths(&class_path).all(|jar| jar.exists())
    {
        return Ok(class_path);
    }
    fs::write(dir.join("pom.xml"), pom)?;
    let mut maven = Command::new("mvn");
    maven.current_dir(&dir).args(["--batch-mode", "--quiet", "dependency:build-classpath"]);
    maven.args(["-Dmdep.outputFile=fetched", "-DincludeScope=runtime"]);
    run_to_success("mvn", maven, FETCH_TIMEOUT)
        .with_context(|| format!("fetching {} needs Maven and Java 17", coordinates.join(", ")))?;
    fs::rename(dir.join("fetched"), &cached)?;
    Ok(fs::read_to_string(cached)?)
}

/// Maven's local repository is not safe under concurrent writers, so each holds this.
pub fn lock_maven() -> Result<File> {
    fs::create_dir_all(cache_dir()?)?;
    let lock = File::create(cache_dir()?.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("no cache directory; set XDG_CACHE_HOME")?.join("kdelay-testkit"))
}

fn pom(coordinates: &[&str]) -> Result<String> {
    let mut dependencies = String::new();
    for coordinate in coordinates {
        let plain = coordinate.chars().all(|c| c.is_ascii_alphanumeric() || ":._-".contains(c));
        let (true, &[group, artifact, version]) =
            (plain, coordinate.split(':').collect::<Vec<_>>().as_slice())
        else {
            anyhow::bail!("{coordinate:?} is not of the form group:artifact:version");
        };
        dependencies += &format!(
            "<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>\
             <version>{version}</version></dependency>\n"
        );
    }
    Ok(format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>kdelay</groupId>\
         <artifactId>testkit</artifactId><version>0</version>\n\
         <dependencies>\n{dependencies}</dependencies></project>\n"
    ))
}

pub(crate) fn run_to_success(name: &str, command: Command, timeout: Duration) -> Result<()> {
    let mut process = Process::try_spawn(name, command)?;
    let status = poll_until(timeout, || process.exit_status())
        .with_context(|| format!("{name} took over {timeout:?}\n{}", process.tail()))?;
    ensure!(status.success(), "{name} failed ({status})\n{}", process.tail());
    Ok(())
}

/// Kafka's own command-line tools.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    ConsoleProducer,
    ConsoleConsumer,
    Configs,
    Acls,
    ConsumerGroups,
    Topics,
}

/// One release of Kafka: its broker, clients and tools.
pub struct Java {
    version: String,
    class_path: String,
}

impl Java {
    pub(crate) fn fetch(version: &str) -> Result<Self> {
        let class_path = maven_class_path(&[
            "org.slf4j:slf4j-simple:1.7.36",
            &format!("org.apache.kafka:kafka_2.13:{version}"),
            &format!("org.apache.kafka:kafka-tools:{version}"),
        ])?;
        // Kafka 3 brings a logger of its own, which would hide the line that says it has started.
        let jars = class_path.split(':').filter(|jar| !jar.contains("slf4j-reload4j"));
        Ok(Self { version: version.to_owned(), class_path: jars.collect::<Vec<_>>().join(":") })
    }

    pub fn kafka_version(&self) -> &str {
        &self.version
    }

    pub fn class_path(&self) -> &str {
        &self.class_path
    }

    /// `java` with Kafka's class path; add a main class or a source file.
    pub fn command(&self, jvm_flags: &[&str]) -> Command {
        let mut command = Command::new("java");
        command.env("CLASSPATH", &self.class_path).args(jvm_flags);
        command.args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        command
    }

    /// Runs a single-file Java program to a successful end, and returns its standard output.
    pub fn run_source(&self, source: &Path, args: &[&str]) -> String {
        let mut command = self.command(LIGHT_JVM);
        command.arg(source).args(args);
        capture(&source.display().to_string(), command, "")
    }

    /// Leaves the class in `dir`.
    pub(crate) fn compile(&self, class: &str, source: &str, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        let file = dir.join(format!("{class}.java"));
        fs::write(&file, source)?;
        let mut javac = Command::new("javac");
        javac.env("CLASSPATH", &self.class_path);
        javac.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:-UsePerfData", "-proc:none"]).arg(file);
        run_to_success("javac", javac, seconds(180))
    }

    pub(crate) fn run_tool(&self, tool: Tool, args: &[&str], input: &str) -> String {
        // Tools move from Scala to Java, and so to another package, release by release.
        let candidates: &[&str] = match tool {
            Tool::ConsoleProducer => {
                &["org.apache.kafka.tools.ConsoleProducer", "kafka.tools.ConsoleProducer"]
            }
            Tool::ConsoleConsumer => &["org.apache.kafka.tools.consumer.ConsoleConsumer"],
            Tool::Configs => &["org.apache.kafka.tools.ConfigCommand", "kafka.admin.ConfigCommand"],
            Tool::Acls => &["org.apache.kafka.tools.AclCommand", "kafka.admin.AclCommand"],
            Tool::ConsumerGroups => &["org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"],
            Tool::Topics => &["org.apache.kafka.tools.TopicCommand"],
        };
        let class = candidates.iter().find(|class| self.has_class(class));
        let class = class.unwrap_or_else(|| panic!("Kafka {} lacks {candidates:?}", self.version));
        let mut command = self.command(LIGHT_JVM);
        command.arg(class).args(args);
        capture(class, command, input)
    }

    fn has_class(&self, class: &str) -> bool {
        let jar = if class.starts_with("kafka.") { "kafka_2.13" } else { "kafka-tools" };
        let jar = format!("{jar}-{}.jar", self.version);
        let entry = format!("{}.class", class.replace('.', "/"));
        // A jar stores the names of its entries uncompressed.
        env::split_paths(&self.class_path).filter(|path| path.ends_with(&jar)).any(|path| {
            let bytes = fs::read(path).expect("reading a jar");
            bytes.windows(entry.len()).any(|window| window == entry.as_bytes())
        })
    }
}

fn capture(name: &str, mut command: Command, input: &str) -> String {
    let dir = scratch_dir();
    let create = |file| File::create(dir.path().join(file)).expect("creating a scratch file");
    let read = |file| {
        let bytes = fs::read(dir.path().join(file)).expect("reading a scratch file");
        String::from_utf8_lossy(&bytes).into_owned()
    };
    fs::write(dir.path().join("in"), input).expect("writing a scratch file");
    command.stdin(File::open(dir.path().join("in")).expect("opening a scratch file"));
    command.stdout(create("out")).stderr(create("err"));
    let mut child = spawn_tethered(command).expect("running java");
    poll_until(RUN_TIMEOUT, || child.try_wait().expect("polling java"));
    child.kill().expect("ending java");
    let status = child.wait().expect("waiting for java");
    assert!(status.success(), "{name} failed ({status})\n{}{}", read("out"), read("err"));
    read("out")
}
