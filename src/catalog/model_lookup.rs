//! Finding a model in `catalog/models.toml` by name.

use super::model::Model;
use super::names::closest;

const CATALOG: &str = include_str!(concat!(env!("OUT_DIR"), "/models.json"));

pub fn models() -> Vec<Model> {
    serde_json::from_str(CATALOG).expect("the tests parse the built-in model catalog")
}

/// The model with this hub id, or whose id ends in the same last part, in any case.
///
/// Another owner's copy of a 16-bit model has the same shape. Another owner's quantized build is
/// not taken for the catalog's, because builds of one name differ in what they quantize.
pub fn model_named(id: &str) -> Option<Model> {
    let id = id.trim().trim_end_matches('/');
    let in_folder = id_in_folder_name(id);
    let id = in_folder.as_deref().unwrap_or(id);
    let names_an_owner = id.split('/').count() == 2 && !id.starts_with(['/', '.', '~']);
    models().into_iter().find_map(|model| {
        let name = ids(&model).find(|name| last_part(name).eq_ignore_ascii_case(last_part(id)))?.to_owned();
        let is_another_build = names_an_owner && !name.eq_ignore_ascii_case(id) && model.is_quantized();
        (!is_another_build).then(|| Model { name, aliases: Vec::new(), ..model })
    })
}

/// A few hub ids from the catalog that resemble `typed`, best first.
pub fn similar_models(typed: &str) -> Vec<String> {
    let models = models();
    let similar = closest(last_part(typed), models.iter().map(|model| last_part(&model.name)));
    let with_last_part = |part| models.iter().find(|model| last_part(&model.name) == part);
    similar.into_iter().filter_map(with_last_part).map(|model| model.name.clone()).collect()
}

fn ids(model: &Model) -> impl Iterator<Item = &String> {
    std::iter::once(&model.name).chain(&model.aliases)
}

/// The hub's cache keeps `owner/name` in `models--owner--name/snapshots/REVISION`, and people name their copies likewise.
fn id_in_folder_name(path: &str) -> Option<String> {
    let folder = last_part(path.rsplit_once("/snapshots/").map_or(path, |(folder, _)| folder));
    let (owner, name) = folder.trim_start_matches("models--").split_once("--")?;
    Some(format!("{owner}/{name}"))
}

pub(super) fn last_part(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_model_is_found_by_id_last_part_or_folder() {
        let folders =
            ["/models/Qwen3-32B/", "/m/Qwen--Qwen3-32B", "/hub/models--Qwen--Qwen3-32B/snapshots/9216db57"];
        for id in ["Qwen/Qwen3-32B", "qwen3-32b", "unsloth/Qwen3-32B"].into_iter().chain(folders) {
            assert_eq!(model_named(id).unwrap().name, "Qwen/Qwen3-32B", "{id}");
        }
        assert_eq!(model_named("gemma-2-9b-it").unwrap().name, "google/gemma-2-9b-it");
    }

    #[test]
    fn another_build_is_never_taken_for_one_in_the_catalog() {
        for id in ["Qwen/Qwen3-8B-FP8", "Qwen3-14B-AWQ", "unsloth/Qwen3.8-27B-NVFP4", "Qwen3", ""] {
            assert_eq!(model_named(id), None, "{id}");
        }
    }

    #[test]
    fn suggestions_start_with_the_closest() {
        assert_eq!(similar_models("llama-3.1-70b")[0], "meta-llama/Llama-3.1-70B-Instruct");
        assert_eq!(similar_models("zzzz"), Vec::<String>::new());
    }

    #[test]
    fn every_entry_has_its_own_name_and_excepts_only_matrices_it_has() {
        let mut seen = HashSet::new();
        for model in models() {
            for id in ids(&model) {
                assert!(seen.insert(last_part(id).to_lowercase()), "{id} is listed twice");
            }
            for group in &model.blocks {
                let matrices = group.block.matrices(model.sizes());
                for excepted in group.except.keys() {
                    assert!(matrices.iter().any(|(name, _)| name == excepted), "{}: {excepted}", model.name);
                }
            }
        }
    }
}
