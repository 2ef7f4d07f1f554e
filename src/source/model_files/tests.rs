use tempfile::TempDir;

use super::*;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (file, text) in files {
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn server(root: &TempDir, flags: &str) -> LocalServer {
    let words = shlex::split(&format!("vllm serve M {flags}")).unwrap();
    LocalServer {
        words,
        root: root.path().to_owned(),
        home: Some("/home".to_owned()),
        ..LocalServer::default()
    }
}

#[test]
fn the_quantization_file_is_found_beside_the_config() {
    let root = folder(&[
        ("config.json", "a"),
        (QUANT_CONFIG, "b"),
        ("m-1.5.json", "c"),
        ("m-1.5.hf_quant_config.json", "d"),
    ]);
    for (path, config, quant_config) in [("", "a", "b"), ("config.json", "a", "b"), ("m-1.5.json", "c", "d")]
    {
        let files = read(&root.path().join(path)).unwrap();
        assert_eq!((files.config.as_str(), files.quant_config.as_deref()), (config, Some(quant_config)));
    }
}

fn config(model_type: &str) -> String {
    format!(r#"{{"model_type": "{model_type}"}}"#)
}

#[test]
fn a_folder_is_reached_through_the_servers_root_and_directory() {
    let root = folder(&[("srv/models/m/config.json", &config("a"))]);
    let mut server = server(&root, "");
    server.process.directory = Some("/srv".to_owned());
    for model in ["/srv/models/m", "models/m"] {
        assert_eq!(find(model, Some(&server)).unwrap().config, config("a"));
    }
    assert_eq!(find("/srv/models/m/config.json", Some(&server)), None);
}

#[test]
fn a_hub_id_is_found_in_the_servers_cache() {
    let root = folder(&[
        ("home/.cache/huggingface/hub/models--No--Such/snapshots/0a/config.json", &config("home")),
        ("hf/hub/models--No--Such/refs/main", "1b\n"),
        ("hf/hub/models--No--Such/snapshots/1b/config.json", &config("main")),
        ("hf/hub/models--No--Such/snapshots/2c/config.json", &config("pinned")),
        ("downloads/models--No--Such/snapshots/3d/config.json", &config("downloads")),
    ]);
    let found = |flags, hf_home: &str| {
        let mut server = server(&root, flags);
        server.process.environment = vec![("HF_HOME".to_owned(), hf_home.to_owned())];
        find("No/Such", Some(&server)).map(|files| files.config)
    };
    assert_eq!(found("", ""), Some(config("home")));
    assert_eq!(found("", "/hf"), Some(config("main")));
    assert_eq!(found("--revision 2c", "/hf"), Some(config("pinned")));
    assert_eq!(found("--download-dir /downloads", "/hf"), Some(config("downloads")));
    assert_eq!(found("--revision other", ""), None);
}
