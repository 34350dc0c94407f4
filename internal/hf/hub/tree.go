package hub

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// blob is a file's content, as huggingface_hub records it in trees/.
type blob struct {
	Size    int64  `json:"size"`
	GitID   string `json:"blob_id"`
	SHA256  string `json:"lfs_sha256,omitempty"` // Only for a file in LFS.
	LFSSize int64  `json:"lfs_size,omitempty"`
	XetHash string `json:"xet_hash,omitempty"`
}

// id is the hash of the content, and its name in blobs/.
func (b blob) id() string { return cmp.Or(b.SHA256, b.GitID) }

// known is false where the Hub masks the hash, as it does for a gated repository.
func (b blob) known() bool {
	return b.Size >= 0 && (isHex(b.SHA256, 64) || b.SHA256 == "" && isObjectID(b.GitID))
}

// newHash gives the hash whose sum over the content is the id.
func (b blob) newHash() hash.Hash {
	if b.SHA256 != "" {
		return sha256.New()
	}
	h := sha1.New()
	if len(b.GitID) == 64 {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00", b.Size)
	return h
}

type treeFile struct {
	Version int             `json:"format_version"`
	Files   map[string]blob `json:"files"`
}

// sound reports whether a listing can be kept: a commit's files never change, but a token's access does.
func (t treeFile) sound() bool {
	for name, b := range t.Files {
		if !b.known() || !filepath.IsLocal(name) {
			return false
		}
	}
	return t.Version == 1 && len(t.Files) > 0
}

// loadTree lists a commit's files, from the cache if it can.
func (s *Snapshot) loadTree(a *attempt, commit string) (map[string]blob, error) {
	path := s.path("trees", commit+".json")
	var tree treeFile
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &tree) == nil && tree.sound() {
		return tree.Files, nil
	}
	tree = treeFile{Version: 1, Files: map[string]blob{}}
	for address := s.client.url("api/models/"+s.id+"/tree", commit) + "?recursive=true"; address != ""; {
		var page []struct {
			Type, Path, OID, XetHash string
			Size                     int64
			LFS                      struct {
				OID  string
				Size int64
			}
		}
		header, err := s.getJSON(a, address, &page)
		if err != nil {
			return nil, err
		}
		for _, f := range page {
			if !filepath.IsLocal(f.Path) {
				return nil, fmt.Errorf("%s lists the file %q, which is outside the repository", s.id, f.Path)
			}
			if f.Type == "file" {
				tree.Files[f.Path] = blob{Size: f.Size, GitID: f.OID, SHA256: f.LFS.OID, LFSSize: f.LFS.Size, XetHash: f.XetHash}
			}
		}
		address = nextPage(header)
	}
	if data, err := json.Marshal(tree); err == nil && tree.sound() {
		_ = s.replaceFile(path, data) // Without it, the next start asks again.
	}
	return tree.Files, nil
}

func nextPage(header http.Header) string {
	for link := range strings.SplitSeq(header.Get("Link"), ",") {
		if address, relation, _ := strings.Cut(link, ";"); strings.Contains(relation, `rel="next"`) {
			return strings.Trim(address, "<> ")
		}
	}
	return ""
}
