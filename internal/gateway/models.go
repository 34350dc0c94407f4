package gateway

import (
	"cmp"
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

// models lists a group's names, loaded or not, or describes the one that id names.
func (g *Gateway) models(w http.ResponseWriter, r *http.Request, apps *group, id string) error {
	if err := needMethod(w, r, http.MethodGet); err != nil {
		return err
	}
	if id != "" {
		if _, err := apps.find(id); err != nil {
			return err
		}
	}
	contexts := map[string]int{}
	for _, status := range g.config.Fleet.Status().Apps {
		contexts[status.Name] = status.MaxModelLen
	}
	card := func(name string) openai.Model {
		serving, context := apps.byName[name], 0
		// A client must keep within the shortest context of the apps that share the name.
		for _, app := range serving {
			if n := contexts[app.Name]; n > 0 {
				context = min(cmp.Or(context, n), n)
			}
		}
		return openai.NewModel(name, serving[0].Model, context, g.created)
	}
	if id != "" {
		openai.WriteJSON(w, http.StatusOK, card(id))
		return nil
	}
	var cards []openai.Model
	for _, name := range apps.names {
		cards = append(cards, card(name))
	}
	openai.WriteJSON(w, http.StatusOK, openai.NewModelList(cards...))
	return nil
}
