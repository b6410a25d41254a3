//! The Files API, and `file_id` in turns.

use crate::rig::*;

const PDF: &[u8] = b"%PDF-1.4 the quarterly report \xff\x00";

pub(crate) async fn upload_with(client: &Client, name: &str, bytes: &[u8], fields: &[(&str, &str)]) -> Outcome {
    let field = |(name, value): &(&str, &str)| {
        format!("--B\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let head = format!(
        "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\nContent-Type: application/octet-stream\r\n\r\n"
    );
    let form =
        [fields.iter().map(field).collect::<String>().as_bytes(), head.as_bytes(), bytes, b"\r\n--B--\r\n"].concat();
    client.header("content-type", "multipart/form-data; boundary=B").send("POST", "/v1/files", form).await
}

pub(crate) async fn upload(client: &Client, name: &str, bytes: &[u8]) -> Outcome {
    upload_with(client, name, bytes, &[("purpose", "user_data")]).await
}

fn about(file: &Outcome) -> Value {
    json!([{"role": "user", "content": [{"type": "input_file", "file_id": file.id()}, {"type": "input_text", "text": "What is it?"}]}])
}

#[tokio::test]
async fn a_file_is_uploaded_listed_read_and_deleted_by_its_own_tenant_only() {
    for store in ["", "[store]\nurl = 'memory:'"] {
        let rig = Rig::with(Setup { top: store, ..TWO_TENANTS }).await;
        let (owner, stranger) = (rig.tenant("a"), rig.tenant("b"));
        let file = upload(&owner, "第三季 報告.html", b"<script>alert(1)</script>").await;
        assert_eq!(
            [&file.body["filename"], &file.body["status"], &file.body["bytes"]],
            [&json!("第三季 報告.html"), &json!("processed"), &json!(25)]
        );
        assert_eq!(owner.get(&file.path("")).await.body, file.body);
        assert_eq!(owner.get("/v1/files").await.body["data"], json!([file.body]));

        let mut download = owner.open("GET", &file.path("/content"), "").await;
        download.read_until("<script>alert(1)</script>", 1).await;
        assert_eq!(
            [&download.headers["content-type"], &download.headers["x-content-type-options"]],
            ["application/octet-stream", "nosniff"]
        );
        assert_eq!(
            download.headers["content-disposition"],
            "attachment; filename*=UTF-8''%E7%AC%AC%E4%B8%89%E5%AD%A3%20%E5%A0%B1%E5%91%8A.html"
        );

        assert_eq!(stranger.get("/v1/files").await.body["data"], json!([]));
        for refused in [stranger.get(&file.path("/content")).await, stranger.delete(&file.path("")).await] {
            refused.refused(404, "not_found");
        }
        stranger.post(json!({"input": about(&file)})).await.invalid("input[0]", "no file has the id");
        assert_eq!(
            owner.delete(&file.path("")).await.body,
            json!({"id": file.id(), "object": "file", "deleted": true})
        );
        owner.get(&file.path("")).await.refused(404, "not_found");
    }
}

#[tokio::test]
async fn lists_are_paged_in_both_orders_and_by_purpose() {
    let rig = Rig::start().await;
    let mut ids = Vec::new();
    for number in 0..5 {
        let purpose = if number == 3 { "vision" } else { "assistants" };
        ids.push(
            upload_with(&rig.client, "a.txt", b"same bytes", &[("purpose", purpose)])
                .await
                .id()
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    ids.sort();
    let page = async |query: &str| {
        let page = rig.client.get(&format!("/v1/files?{query}")).await.body;
        let ids: Vec<String> =
            page["data"].as_array().unwrap().iter().map(|file| file["id"].as_str().unwrap().to_owned()).collect();
        (ids, page["has_more"] == true)
    };
    assert_eq!(page("limit=2").await, (vec![ids[4].clone(), ids[3].clone()], true));
    assert_eq!(page("purpose=vision").await.0.len(), 1);
    rig.client.delete(&format!("/v1/files/{}", ids[2])).await;
    assert_eq!(page(&format!("order=asc&limit=2&after={}", ids[2])).await, (ids[3..].to_vec(), false));
    rig.client.open("GET", &format!("/v1/files/{}/content", ids[0]), "").await.read_until("same bytes", 1).await;
}

#[tokio::test]
async fn a_file_id_gives_every_vendor_what_the_same_bytes_inline_would() {
    let mut rig = Rig::of_all_kinds().await;
    let image =
        upload(&rig.client, "parcel.png", &base64::Engine::decode(&base64::prelude::BASE64_STANDARD, PNG).unwrap())
            .await;
    let inline = json!({"type": "input_image", "image_url": format!("data:image/png;base64,{PNG}")});
    for kind in ["rebyte", "responses", "chat"] {
        let mut bodies = Vec::new();
        for part in [inline.clone(), json!({"type": "input_image", "file_id": image.id()})] {
            rig.turn(json!({"model": kind, "input": [{"role": "user", "content": [part]}]}), [say("ok")]).await;
            bodies.push(rig.last().body.to_string());
        }
        assert!(bodies.iter().all(|body| body.contains(&format!("data:image/png;base64,{PNG}"))), "{bodies:?}");
    }

    let file = upload(&rig.client, "報告.pdf", PDF).await;
    let first = rig.turn(json!({"input": "x", "tools": [get_order()]}), [order_call()]).await;
    let result = with(output(first.call(), ""), json!({"output": [{"type": "input_file", "file_id": file.id()}]}));
    rig.turn(json!({"previous_response_id": first.id(), "input": [result]}), [say("ok")]).await;
    let sent = rig.vendor.uploads().pop().unwrap();
    assert_eq!((sent.filename.as_str(), sent.bytes.as_slice()), ("報告.pdf", PDF));

    rig.use_front(Front::Chat);
    let content = json!([{"type": "file", "file": {"file_id": file.id()}}]);
    rig.chat(json!({"model": "chat", "messages": [{"role": "user", "content": content}]}), [say("ok")]).await;
    assert_has(&rig.last().body.to_string(), "data:application/pdf;base64,JVBERi0x");
}

#[tokio::test]
async fn a_file_and_the_histories_that_used_it_outlive_each_other() {
    let rig = Rig::with(Setup { top: "[store]\nmax_size = '1MiB'", ..Setup::default() }).await;
    let file = upload(&rig.client, "report.pdf", PDF).await;
    let evicted = rig.turn(json!({"input": about(&file)}), [say("ok")]).await;
    for _ in 0..15 {
        rig.turn(json!({"input": filler(100_000)}), [say("ok")]).await;
    }
    rig.client.get(&evicted.path("")).await.refused(404, "not_found");

    let conversation = rig.client.post_to("/v1/conversations", json!({"items": about(&file)})).await;
    let kept = rig.turn(json!({"conversation": conversation.id(), "input": "Well?"}), [say("ok")]).await;
    rig.client.delete(&file.path("")).await;
    rig.vendor.forget();
    rig.turn(json!({"previous_response_id": kept.id(), "input": "again"}), [say("ok")]).await;
    assert_eq!(rig.vendor.uploads().pop().unwrap().bytes, PDF);
    assert_eq!(
        &rig.client.get(&kept.path("/input_items?order=asc")).await.body["data"][0]["content"][0]["file_id"],
        file.id()
    );
}

#[tokio::test]
async fn a_tenant_with_no_room_is_refused_until_it_deletes_a_file() {
    let rig = Rig::with(Setup { top: "[store]\nmax_size = '2MiB'", ..Setup::default() }).await;
    let first = upload(&rig.client, "a.bin", &vec![1; 600_000]).await;
    assert_has(upload(&rig.client, "b.bin", &vec![2; 600_000]).await.refused(400, "storage_quota_exceeded"), "1.0 MiB");
    rig.turn(json!({"input": "turns go on"}), [say("ok")]).await;
    rig.client.delete(&first.path("")).await;
    assert_eq!(upload(&rig.client, "b.bin", &vec![2; 600_000]).await.status, 200);
}

#[tokio::test]
async fn a_wrong_upload_is_refused_by_its_field() {
    let rig = Rig::with(Setup { top: "[limits]\nbody_size = '64KiB'", ..Setup::default() }).await;
    let expiring =
        |seconds| [("purpose", "vision"), ("expires_after[anchor]", "created_at"), ("expires_after[seconds]", seconds)];
    let file = upload_with(&rig.client, "a.png", b"a", &expiring("3600")).await.body;
    assert_eq!(file["expires_at"], file["created_at"].as_u64().unwrap() + 3600);
    let as_dotnet = upload(&rig.client, "=?utf-8?B?5rC0?=\"; filename*=utf-8''%E6%B0%B4.pdf; size=\"1", b"a").await;
    assert_eq!(as_dotnet.body["filename"], "水.pdf");
    upload_with(&rig.client, "a.png", b"a", &expiring("5")).await.invalid("expires_after.seconds", "3600");
    upload_with(&rig.client, "a.png", b"a", &[]).await.invalid("purpose", "required");
    upload_with(&rig.client, "a.png", b"a", &[("purpose", "fun")]).await.invalid("purpose", "user_data");
    upload(&rig.client, "a.png", b"").await.invalid("file", "empty");
    rig.client.post_to("/v1/files", json!({})).await.invalid("", "multipart");
    assert_has(upload(&rig.client, "a.png", &vec![0; 70_000]).await.error(), "limits.body_size");
}

#[tokio::test]
async fn files_work_on_a_cluster_and_behind_a_sentinel_under_the_manuals_rights() {
    for layout in [Layout::Cluster, Layout::Sentinel].into_iter().filter(|_| has_redis()) {
        let redis = Deployment::start(layout);
        let rig = Rig::with(Setup { env: &[("BRIDGE_STORE", &redis.url())], ..Setup::default() }).await;
        let file = upload(&rig.client, "收據.txt", b"receipt").await;
        assert_eq!(rig.client.get("/v1/files").await.body["data"][0]["filename"], "收據.txt");
        let input = json!([{"role": "user", "content": [{"type": "input_file", "file_id": file.id()}]}]);
        rig.turn(json!({"input": input}), [say("ok")]).await;
        assert_eq!(rig.vendor.uploads()[0].bytes, b"receipt");
        assert_eq!(rig.client.delete(&file.path("")).await.status, 200);
        assert_eq!(rig.client.get(&file.path("")).await.status, 404);
    }
}
