//! Starts the binary as a deployment file would.
//!
//! Invariant: whatever the file says, it listens on loopback, looks for Kafka on a port reserved
//! here, and touches only a scratch directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use kdelay_testkit::{Port, Process, eventually, scratch_dir, seconds};

use crate::cli_support::{Api, kdelay};
use crate::succeeds;

pub(crate) const TOKEN: &str = "the-token";

#[derive(Default)]
pub(crate) struct Launch {
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    /// Contents by absolute path.
    pub(crate) files: BTreeMap<String, String>,
}

impl Launch {
    /// Checks that it starts, and that its API wants `TOKEN`. Returns its log.
    pub(crate) fn check(&self) -> String {
        // The binary passes over a variable that it does not know.
        let help = succeeds(&mut kdelay("serve --help"));
        let known: Vec<_> = help.split(|c: char| !c.is_ascii_uppercase() && c != '_').collect();
        for name in self.env.keys().filter(|name| name.starts_with("KDELAY_")) {
            let is_property = name.starts_with("KDELAY_X_") || name.starts_with("KDELAY_XFILE_");
            assert!(is_property || known.contains(&name.as_str()), "{name} is no setting");
        }

        let root = scratch_dir();
        let moved = |word: &String| match word.split_once("=/") {
            Some((flag, path)) => format!("{flag}={}/{path}", root.path().display()),
            None if word.starts_with('/') => format!("{}{word}", root.path().display()),
            None => word.clone(),
        };
        for (path, content) in &self.files {
            let path = moved(path);
            fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let (http, broker) = (Port::free(), Port::free());
        let mut command = kdelay("");
        command.current_dir(&root).args(self.args.iter().map(moved));
        command.args([format!("--http={http}"), format!("--brokers={broker}")]);
        command.envs(self.env.iter().map(|(name, value)| (name, moved(value))));

        let mut process = Process::spawn("kdelay serve", command);
        let api = Api::at(format!("http://{http}"));
        eventually(seconds(30), "an answer at /healthz", || {
            assert_eq!(process.exit_status(), None);
            api.answers("/healthz")
        });
        let status = |token: &str| {
            let bearer = [("authorization", &*format!("Bearer {token}"))];
            api.raw("GET", "/api/v1/openapi.json", &bearer, "").unwrap().status().as_u16()
        };
        assert_eq!((status(TOKEN), status("another")), (200, 401));
        process.output()
    }
}
